-- A logical clock, in 1/65,536 ms since 1970, which is never behind the wall clock and never decreases.
--
-- A layout divides the time since its epoch into steps, one for each ID of a node. An ID advances the clock to its step.
-- So this one sequence serves every layout and node, and a sequence number that overflows carries into the next tick.
--
-- It is unlogged, so that a publication FOR ALL SEQUENCES does not have it, and cannot set it back on a subscriber.
--
-- A crash or a failover resets it, and it then continues from the high-water mark, which each call sets. setval does not
-- roll back. Its WAL record precedes that of any row with the ID, and a commit flushes it. So a crash can lose only the IDs
-- of uncommitted transactions. The wall clock is past those unless it has stepped back, because a caller waits until the
-- wall clock reaches the 10 ms period that contains its ID.
CREATE UNLOGGED SEQUENCE pgsnowflake.logical_clock MINVALUE 0;  -- noqa: PRS

CREATE FUNCTION pgsnowflake.read_wall_clock() RETURNS bigint RETURN date_part('epoch', clock_timestamp()) * 1000 * 65536;

-- Allocates `count` consecutive steps of length `step`, and returns the number of the first, counted from `epoch`.
CREATE FUNCTION pgsnowflake.allocate_steps(epoch bigint, step bigint, count integer) RETURNS bigint
    STRICT SECURITY DEFINER LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ms CONSTANT bigint := 65536;
    period CONSTANT bigint := 10 * ms;
    old_time bigint;
    new_time bigint;
    wall_time bigint;
    mark bigint;
    first_step bigint;
    wait_time bigint;
BEGIN
    -- The exception at the end of this block releases the lock. So does any error, unlike with a session-level lock.
    PERFORM pg_advisory_xact_lock('pg_class'::regclass::integer, 'pgsnowflake.logical_clock'::regclass::integer);
    old_time := coalesce(pg_sequence_last_value('pgsnowflake.logical_clock'), 0);
    -- The high-water mark is the end of the current period. A later one is from before a crash or from a dump, whose
    -- IDs can have any sequence number in the tick that contains it.
    mark := pg_sequence_last_value('pgsnowflake.snowflake_mark') * ms;
    IF mark > (old_time / period + 1) * period THEN
        old_time := mark + @MAX_TICK_MS@ * ms;
    END IF;
    wall_time := pgsnowflake.read_wall_clock();
    first_step := (greatest(old_time, wall_time) - epoch) / step + 1;
    new_time := epoch + (first_step + count - 1) * step;
    IF new_time <= old_time THEN
        RAISE invalid_parameter_value USING MESSAGE = format('step %s and count %s must be positive', step, count);
    END IF;
    -- While the wall clock is behind, this waits only for as long as the logical clock advances.
    wait_time := new_time / period * period - greatest(wall_time, old_time / period * period);
    -- pg_sleep would hold the lock for the whole length of a step back of the wall clock.
    WHILE wait_time > 0 AND pgsnowflake.read_wall_clock() BETWEEN wall_time AND wall_time + wait_time LOOP
    END LOOP;
    mark := setval('pgsnowflake.snowflake_mark', (new_time / period + 1) * period / ms);
    new_time := setval('pgsnowflake.logical_clock', new_time);
    RAISE SQLSTATE 'SF000';
EXCEPTION WHEN SQLSTATE 'SF000' THEN
    RETURN first_step;
END
$$;
