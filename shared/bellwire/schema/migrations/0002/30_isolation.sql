-- Calls of forget_user() under REPEATABLE READ or SERIALIZABLE, which the next tick completes.
create table bellwire.pending_erasures (
    id bigint generated always as identity primary key,
    requested_at timestamptz not null default bellwire.now(),
    user_id text collate "C" not null
);
