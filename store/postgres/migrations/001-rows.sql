-- Contains the rows of every store table. A key is the table's name, a zero byte, and the key within that table.
CREATE TABLE parmana_rows (
    key   bytea PRIMARY KEY,
    value bytea NOT NULL
) WITH (
    -- An entry is about 2 KiB, which by default would be compressed and stored out of line.
    toast_tuple_target = 8160,
    -- Few rows are updated, and by default autovacuum would not run until 20% of the rows were dead.
    autovacuum_vacuum_scale_factor = 0.005,
    autovacuum_vacuum_threshold = 10000
);
ALTER TABLE parmana_rows ALTER COLUMN value SET STORAGE EXTERNAL;
