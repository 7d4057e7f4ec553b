-- The first answer to each Idempotency-Key. A backend that acts for a user has keys apart from that user's
-- own; one that acts for nobody has the empty user id.
create table bellwire.idempotency (
    user_id text not null,
    by_service boolean not null,
    key text not null,
    fingerprint bytea not null,
    answer json,  -- null only inside the transaction that does the work
    created_at timestamptz not null default bellwire.now(),
    primary key (user_id, by_service, key)
);

create index idempotency_by_age on bellwire.idempotency (created_at);
