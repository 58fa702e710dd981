-- Drivers send a string parameter as text or varchar. No call becomes ambiguous: text is the preferred string type, so a
-- function or operator that takes text is chosen over one that takes a layout.
CREATE CAST (text AS snowflake_layout) WITH INOUT AS IMPLICIT;
CREATE CAST (varchar AS snowflake_layout) WITH INOUT AS IMPLICIT;
COMMENT ON CAST (text AS snowflake_layout) IS 'a preset''s name or JSON';  -- noqa: PRS
COMMENT ON CAST (varchar AS snowflake_layout) IS 'a preset''s name or JSON';
