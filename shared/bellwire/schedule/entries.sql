-- name: insert_entry
insert into bellwire.entries (
    user_id, kind, title, message, job, source, workspace, follow_user, series, due_at, due_local, tzdata)
values (
    :user_id, :kind, :title, :message, :job, :source, :workspace, :follow_user, :series, :due_at,
    :due_local, :tzdata)
returning *;

-- name: get_entry
select * from bellwire.entries where id = :id and user_id = :user_id;

-- name: lock_entry
select * from bellwire.entries where id = :id and user_id = :user_id for no key update;

-- name: count_upcoming_entries
select count(*) from bellwire.entries where user_id = :user_id and upcoming;

-- name: list_upcoming_entries
select * from bellwire.entries
where user_id = :user_id and upcoming
  and (sort_at, id) > (coalesce(cast(:at as timestamptz), '-infinity'), cast(:id as bigint))
order by sort_at, id
limit :limit;

-- name: list_past_entries
select * from bellwire.entries
where user_id = :user_id and not upcoming
  and (sort_at, id) < (coalesce(cast(:at as timestamptz), 'infinity'), cast(:id as bigint))
order by sort_at desc, id desc
limit :limit;

-- name: update_entry
update bellwire.entries
set version = version + 1, status = :status, title = :title, message = :message, job = :job,
    follow_user = :follow_user, series = :series, due_at = :due_at, due_local = :due_local,
    tzdata = :tzdata, retry_at = :retry_at, alert_at = :alert_at, snoozed_until = :snoozed_until
where id = :id
returning *;

-- name: mark_entry_read
select bellwire.mark_read(cast(:user_id as text), bellwire.build_entry_subject(:id));

-- name: cancel_entry
with cancelled as (
    update bellwire.entries
    set version = version + 1, status = 'cancelled', cancelled_at = bellwire.now(), alert_at = null, snoozed_until = null
    where id = :id
    returning *
)
select bellwire.cancel(user_id, bellwire.build_entry_subject(id)) from cancelled where last_fired_at is not null;
