CREATE EXTENSION IF NOT EXISTS pg_snowflake;
CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_next('js53'), item integer NOT NULL)
    PARTITION BY RANGE (id);
SELECT snowflake_partition('orders', now(), now() + interval '3 months', '1 month');
