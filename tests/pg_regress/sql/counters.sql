CREATE SEQUENCE numbers MAXVALUE 100000;
SELECT snowflake_ticket('numbers') FROM generate_series(1, 2);
SELECT last - first AS difference, step FROM snowflake_ticket_range('numbers', 1000);
CREATE SEQUENCE descending INCREMENT -3;
SELECT (snowflake_ticket_range('descending', 4)).*;
CREATE SEQUENCE striped;
SELECT snowflake_stripe('striped', 2, 3), snowflake_ticket('striped'), snowflake_ticket('striped');

SELECT snowflake_incr('a'), snowflake_incr('a', by => 10), snowflake_incr('a', 'b');
SELECT snowflake_once('s', 'k') = snowflake_once('s', 'k', '{}') AS same,
    snowflake_once('s', repeat('k', 400), 'js53') = snowflake_once('s', repeat('k', 400), 'JS53') AS same_js53;
SELECT snowflake_once_purge('1 hour') AS old, snowflake_once_purge('-1 hour') AS new;
SELECT snowflake_next() = snowflake_last() AS is_last;

CREATE SEQUENCE cycling CYCLE;
CREATE UNLOGGED SEQUENCE unlogged;
\set VERBOSITY sqlstate
SELECT snowflake_ticket('cycling');
SELECT snowflake_ticket('unlogged');
SELECT snowflake_ticket('pg_class');
SELECT snowflake_ticket(NULL);
SELECT snowflake_ticket_range('numbers', 0);
SELECT snowflake_ticket_range('numbers', 100000);
SELECT snowflake_incr(NULL);
SELECT snowflake_once('s', 'other'), snowflake_once('s', 'other', 'js53');
DISCARD ALL;
SELECT snowflake_last();
SET default_transaction_read_only = on;
SELECT snowflake_next();
SELECT snowflake_ticket('numbers');
SELECT snowflake_create_key('k');
