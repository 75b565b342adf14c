-- The tables do not change. Raising the schema version stops running daemons that implement only ledger format 1.
COMMENT ON TABLE parmana_rows IS 'Parmana ledger and state, format 2'
