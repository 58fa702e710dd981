CREATE EXTENSION IF NOT EXISTS pg_snowflake;
SELECT snowflake_adopt('orders', 'id');
