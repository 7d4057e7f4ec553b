-- `last_run_at` is the end of the last successful tick. `last_error` is set if a tick has failed since.
alter table bellwire.maintenance_state alter last_run_at drop not null, add last_error text;
