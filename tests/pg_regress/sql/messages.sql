-- The portable script has the same SQLSTATEs for these, with other messages.
SELECT snowflake_make('2020-01-01 00:00+00', 0, 0, 0);
SELECT snowflake_from_base62('AzL8n0Y58m8');
SELECT snowflake_from_base62('abc-def');
SELECT snowflake_from_base62('000000000000');
SELECT snowflake_from_base32('8000000000000');
SELECT snowflake_from_base32('U');
SELECT snowflake_from_base32('--');
