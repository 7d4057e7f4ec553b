-- name: start_listening
-- Postgres ends the session, which releases its locks, if this relay freezes or its connection goes half-open.
set idle_session_timeout = '15s';
listen bellwire

-- name: try_leader_lock
select pg_try_advisory_lock(hashtext('bellwire'), 2)

-- name: try_idle_lock
select pg_try_advisory_lock(hashtext('bellwire'), 1)

-- name: release_idle_lock
select pg_advisory_unlock(hashtext('bellwire'), 1)

-- name: allows_two_phase_commit
-- A transaction that has run NOTIFY cannot be prepared, so on such a server the relay must never go idle.
select current_setting('max_prepared_transactions') <> '0'
