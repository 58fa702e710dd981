CREATE TABLE parent (id snowflake_serial PRIMARY KEY);
INSERT INTO parent DEFAULT VALUES;
CREATE TABLE child (id snowflake_serial PRIMARY KEY, parent bigint REFERENCES parent);
INSERT INTO child (parent) SELECT id FROM parent;

-- Every statement that would create a foreign key from a snowflake_serial column is rejected.
\set SHOW_CONTEXT never
ALTER TABLE child ADD COLUMN other snowflake_serial REFERENCES parent;
\set VERBOSITY sqlstate
CREATE TABLE bad (parent snowflake_serial REFERENCES parent);
CREATE SCHEMA s CREATE TABLE bad (parent public.snowflake_serial REFERENCES public.parent);
ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES parent NOT VALID;
ALTER TABLE child ALTER parent TYPE snowflake_serial;
CREATE DOMAIN order_id AS snowflake_serial;
ALTER TABLE child ADD COLUMN other order_id REFERENCES parent;
CREATE TABLE parted (kind int, parent bigint) PARTITION BY LIST (kind);
CREATE TABLE part PARTITION OF parted (FOREIGN KEY (parent) REFERENCES parent) DEFAULT;
ALTER TABLE parted ALTER parent TYPE snowflake_serial;
CREATE TYPE shape AS (parent bigint);
CREATE TABLE typed OF shape (FOREIGN KEY (parent) REFERENCES parent);
ALTER TYPE shape ALTER ATTRIBUTE parent TYPE snowflake_serial CASCADE;

-- Other domains are not affected.
CREATE DOMAIN plain AS bigint;
ALTER TABLE child ADD COLUMN other plain REFERENCES parent;
CREATE SCHEMA mine;
CREATE DOMAIN mine.snowflake_serial AS bigint;
ALTER TABLE child ADD COLUMN namesake mine.snowflake_serial REFERENCES parent;
SELECT count(*), count(other) FROM child;
