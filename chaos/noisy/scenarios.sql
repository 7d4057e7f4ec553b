-- name: forget_user
select bellwire.forget_user(cast(:user_id as text))

-- name: register_device
select bellwire.register_device(cast(:user_id as text), cast(:user_id as text), 'android')

-- name: copy_entry
insert into bellwire.entries (user_id, kind, title, source, series, due_at, due_local, tzdata)
select user_id, kind, label, source, series, due_at, due_local, tzdata
from bellwire.entries, unnest(cast(:labels as text[])) as label where id = :id

-- name: close_digest_window
with digest as (
    update bellwire.notifications set due_at = bellwire.now()
    where user_id = :user_id and subject = 'bellwire:digest' returning id)
update bellwire.deliveries set next_attempt_at = bellwire.now() where notification_id in (select id from digest)

-- name: patch_stored_type
update bellwire.types set spec = cast(cast(spec as jsonb) || cast(:patch as jsonb) as text) where name = :name

-- name: set_unknown_zone
-- The quiet hours make the worker load the zone. They would not defer a push if it fell back to UTC.
insert into bellwire.users (user_id, time_zone, quiet_start, quiet_end)
select :user_id, 'Mars/Olympus', utc + interval '6 hours', utc + interval '7 hours'
from cast(date_trunc('minute', now() at time zone 'UTC') as time) as utc

-- name: create_app_rows
create table if not exists app_rows as select id from generate_series(0, 9) as id

-- name: lock_app_row
-- An update would itself raise a serialization failure under REPEATABLE READ.
select id from app_rows where id = :id for update

-- name: notify
select bellwire.notify(cast(:user_id as text), 'note', jsonb_build_object('label', cast(:label as text)),
                       dedupe_key => cast(:label as text), subject => cast(:subject as text))

-- name: cancel
select bellwire.cancel(cast(:user_id as text), cast(:subject as text))

-- name: mark_read
select bellwire.mark_read(cast(:user_id as text), cast(:subject as text))

-- name: list_inbox_labels
select data ->> 'label' from bellwire.inbox where user_id = any (cast(:user_ids as text[]))

-- name: list_user_tables
select table_name from information_schema.columns join information_schema.tables using (table_schema, table_name)
where table_schema = 'bellwire' and column_name = 'user_id' and table_type = 'BASE TABLE'

-- name: count_orphan_deliveries
select count(*) from bellwire.deliveries
where not exists (select from bellwire.notifications where id = notification_id)
