-- A type's `push.ttl` is stored apart from an explicit `expires_at`, because it applies only to pushes.
-- `is_retained` marks an item that was still unseen when others of its age were deleted.
alter table bellwire.notifications add push_expires_at timestamptz, add is_retained boolean not null default false;

update bellwire.notifications n set push_expires_at = expires_at, expires_at = null
where id in (
        select notification_id from bellwire.deliveries
        where status in ('pending', 'failed') and not starts_with(queue, 'push.') and queue <> 'webhook.job')
  and expires_at = due_at + (select ttl from bellwire.types where name = n.type);

drop index bellwire.notifications_by_age;
create index notifications_by_age on bellwire.notifications (is_retained, due_at);

-- A unique index would make one app transaction wait for another. See routines/15_duplicates.sql.
drop index bellwire.notifications_by_dedupe;
create index notifications_by_dedupe on bellwire.notifications (dedupe) where dedupe is not null;

drop index bellwire.notifications_unread;
create index notifications_unread on bellwire.notifications (user_id)
include (due_at, created_at, id, thread, type, dedupe, seen_at, read_at)
where in_inbox and not replaced and seen_at is null and read_at is null;

-- A digest's items have no `finished_at`. Retention deletes them with the digest.
update bellwire.deliveries item set finished_at = null
where digest_id is not null and exists (select from bellwire.deliveries where notification_id = item.digest_id);

-- When the device last accepted a push, or was last kept for scheduled work.
alter table bellwire.devices add last_used_at timestamptz;
drop index bellwire.devices_by_age;
create index devices_by_age on bellwire.devices (greatest(last_seen_at, last_used_at));

alter table bellwire.entries add cancelled_at timestamptz;
update bellwire.entries set cancelled_at = bellwire.now() where status = 'cancelled' and due_at > bellwire.now();
drop index bellwire.entries_finished;
create index entries_finished on bellwire.entries (coalesce(cancelled_at, due_at)) where next_run_at is null;

-- `tick` copies its settings here, for the inbox view. Until it has, items do not expire.
create table bellwire.inbox_retention (
    is_singleton boolean primary key default true check (is_singleton),
    seen_period interval not null,
    unseen_period interval not null
);
