-- Tells open streams of a change that adds no notification, such as a read. It shares the notifications'
-- sequence, so that a stream has one run of ids to follow.
create table bellwire.changes (
    id bigint primary key default nextval('bellwire.notifications_id_seq'),
    created_at timestamptz not null default bellwire.now(),
    user_id text collate "C" not null,
    subject text
);

create index changes_by_user on bellwire.changes (user_id);
create index changes_by_age on bellwire.changes (created_at);
