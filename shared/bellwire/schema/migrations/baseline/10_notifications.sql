-- There are no foreign keys or checks on the two tables that notify() writes: each would cost the app's
-- transaction time, and a foreign key would take row locks in it.

-- Business time. `bellwire dev` replaces this function to move the clock; leases use real time instead.
create function bellwire.now() returns timestamptz language sql stable parallel safe
return statement_timestamp();

-- Stands in for a user's key of any length, in an index and in a push's tag.
create function bellwire.fingerprint(user_id text, key text) returns bytea language sql stable parallel safe
return substr(sha256(convert_to(length(user_id)::text || ':' || user_id || key, 'UTF8')), 1, 16);

create table bellwire.types (
    name text collate "C" primary key,
    in_inbox boolean not null,
    lanes text[] not null,                  -- CHANNEL.PRIORITY, for each channel but the inbox
    ttl interval,                           -- The expiry of one that is given none
    spec text not null,                     -- The type's table in bellwire.toml, as JSON
    mutable boolean not null generated always as (coalesce(cast(cast(spec as jsonb) -> 'mutable' as boolean), true)) stored,
    retired boolean not null default false  -- Pruned: makes no new notifications, but old ones still render
);

create table bellwire.notifications (
    id bigint generated always as identity primary key,
    created_at timestamptz not null default bellwire.now(),
    due_at timestamptz not null default bellwire.now(),  -- Later than created_at only when scheduled
    expires_at timestamptz,
    seen_at timestamptz,
    read_at timestamptz,
    in_inbox boolean not null default false,
    replaced boolean not null default false,  -- Set by tick, some time after the fact, to spare readers the look-up
    user_id text collate "C" not null,
    type text collate "C",                  -- Null marks a cancellation of the subject
    subject text,
    thread bytea,                           -- The subject's fingerprint
    dedupe bytea,                           -- The dedupe key's fingerprint
    data jsonb                              -- Null when it was refused
) with (autovacuum_vacuum_scale_factor = 0.05);

create index notifications_by_user on bellwire.notifications (user_id, due_at, id);
-- Every push to an iPhone counts these for its badge, and must not read the user's whole history.
create index notifications_unread on bellwire.notifications (user_id) include (due_at, created_at, id, thread, type)
where in_inbox and not replaced and seen_at is null and read_at is null;
create index notifications_by_age on bellwire.notifications (due_at);
create index notifications_by_thread on bellwire.notifications (thread, id) where thread is not null;
create unique index notifications_by_dedupe on bellwire.notifications (dedupe) where dedupe is not null;

-- The newer rows on a notification's subject that have taken its place. Replacing is decided by readers,
-- because updating the older row would deadlock the app's transactions.
-- A newer row replaces one that was still waiting for its time at once, and any other when it appears
-- itself, which it never does if it was replaced while it waited.
-- It takes columns and not a row, so that a count of unread items need not leave their index.
create function bellwire.successors(_thread bytea, _id bigint, _created_at timestamptz, _due_at timestamptz)
returns setof bellwire.notifications language sql stable parallel safe
begin atomic
    select * from bellwire.notifications newer
    where newer.thread = _thread and newer.id > _id
      and (newer.created_at < nullif(_due_at, _created_at)
           or newer.due_at <= bellwire.now() and (newer.due_at = newer.created_at or not exists (
               select from bellwire.notifications newest
               where newest.thread = newer.thread and newest.id > newer.id
                 and newest.created_at < newer.due_at)));
end;

-- The subject is read up to that notification. mark_read() inserts these, since an update could deadlock
-- the app's transaction, or under REPEATABLE READ collide with the user opening their inbox.
create table bellwire.read_marks (thread bytea not null, notification_id bigint not null);
create index read_marks_by_thread on bellwire.read_marks (thread, notification_id);

create function bellwire.marks_on(_thread bytea, _id bigint) returns setof bellwire.read_marks
language sql stable parallel safe
begin atomic
    select * from bellwire.read_marks where thread = _thread and notification_id >= _id;
end;

-- Why a notification is no longer to be sent, or null. A digest has a thread only so that it can be found.
create function bellwire.withdrawal(n bellwire.notifications) returns table (reason text)
language sql stable parallel safe
begin atomic
    select coalesce(
        case when n.thread is not null and n.subject <> 'bellwire:digest' then coalesce(
            (select case when type is null then 'cancelled' else 'replaced' end
             from bellwire.successors(n.thread, n.id, n.created_at, n.due_at) order by id limit 1),
            (select 'read' from bellwire.marks_on(n.thread, n.id) limit 1)) end,
        case when n.read_at is not null then 'read' end);
end;

-- The types that each user keeps out of their inbox.
create view bellwire.inbox_mutes as
select u.user_id, t.name as type from bellwire.users u, bellwire.types t
where u.muted @? '$.*[*] ? (@ == "inbox")' and t.mutable and (u.muted -> t.name ? 'inbox' or u.muted -> '*' ? 'inbox');

-- What each user can see now.
create view bellwire.inbox as
select id, user_id, type, subject, thread, data, created_at, due_at,
       seen_at is null and read_at is null
           and (thread is null or not exists (select from bellwire.marks_on(n.thread, n.id))) as unread
from bellwire.notifications n
where in_inbox and not replaced
  and due_at <= bellwire.now() and due_at > bellwire.now() - interval '720 hours'
  and (thread is null or not exists (select from bellwire.successors(n.thread, n.id, n.created_at, n.due_at)))
  and not exists (select from bellwire.inbox_mutes m where m.user_id = n.user_id and m.type = n.type);

create type bellwire.status as enum ('pending', 'sent', 'failed', 'skipped');

-- A row for each channel that a notification goes out on. A claim changes no indexed column and finds
-- room on its page, so it touches no index.
create table bellwire.deliveries (
    notification_id bigint not null,
    next_attempt_at timestamptz not null,
    first_attempt_at timestamptz,
    finished_at timestamptz,
    lease_until timestamptz,                -- Real time
    claim bigint,                           -- Names the lease's holder: only that one may settle the row
    digest_id bigint,                       -- The notification that this one was gathered into
    status bellwire.status not null default 'pending',
    attempts integer not null default 0,
    lost_attempts integer not null default 0,  -- Those whose worker never reported back
    lane text collate "C" not null,
    error text,
    outcomes jsonb,                         -- By device id: "sent", or "retry", "failed" or "gone" and why
    primary key (notification_id, lane)
) with (fillfactor = 45, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 50000);

create index deliveries_waiting on bellwire.deliveries (lane, next_attempt_at) where status = 'pending';
create index deliveries_finished on bellwire.deliveries (status, finished_at) where status <> 'pending';
create index deliveries_by_digest on bellwire.deliveries (digest_id) where digest_id is not null;

create view bellwire.outbox as
select d.notification_id, n.user_id, n.type, n.subject,
       split_part(d.lane, '.', 1) as channel, split_part(d.lane, '.', 2) as priority,
       d.status::text, d.attempts, d.next_attempt_at,
       case when d.status = 'sent' then d.finished_at end as sent_at, d.error, d.outcomes, n.created_at
from bellwire.deliveries d join bellwire.notifications n on n.id = d.notification_id;

-- Who is draining a lane that only a few instances may drain at once.
create table bellwire.seats (
    lane text not null,
    seat integer not null,
    holder bigint not null,
    held_until timestamptz not null,        -- Real time
    primary key (lane, seat)
);

-- A lane that has stopped because its provider is failing.
create table bellwire.pauses (
    lane text collate "C" primary key,
    until timestamptz not null,
    seconds float8 not null
);

-- The real time up to which the project's rate has been spent.
create table bellwire.pace (
    only_row boolean primary key default true check (only_row),
    spent_until timestamptz not null
);

-- For types with a digest or a limit. Workers take turns by locking a user's row.
create table bellwire.tallies (
    user_id text collate "C" not null,
    type text collate "C" not null,
    channel text not null,
    counted jsonb not null default '{}',    -- When each recent notification took its place in the limit
    touched_at timestamptz not null default bellwire.now(),
    primary key (user_id, type, channel)
);

create index tallies_by_age on bellwire.tallies (touched_at);
