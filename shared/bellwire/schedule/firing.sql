-- name: lock_due_entries
-- Skipping locked rows lets concurrent ticks share a backlog. `for update` would also skip a row on which
-- list_entry_times holds a key share lock.
select cast(json_agg(json_build_array(
    user_id, id, version, kind, series, due_at, is_skipped_by_timezone, has_firing, is_snooze_only)) as text)
from (
    select user_id, id, version, kind, series, due_at, due_at <= timezone_changed_at as is_skipped_by_timezone,
           case when due_at <= timezone_changed_at then exists (
               select from bellwire.firings where entry_id = e.id and occurrence_at = e.due_at) end as has_firing,
           status <> 'scheduled' or greatest(due_at, retry_at) > :now as is_snooze_only
    from bellwire.entries e where next_run_at <= :now and user_id <> all (cast(:skipped_user_ids as text[]))
    order by next_run_at limit :limit for no key update skip locked
) due

-- name: fire_entries
-- An entry that was updated to an occurrence that has already fired advances without a second firing.
with mutations as materialized (
    select m.*, (select true from bellwire.firings f
                 where f.entry_id = m.id and f.occurrence_at = m.occurrence_at) is null as is_new
    from json_to_recordset(cast(:mutations as json)) as m (
        id bigint, version integer, occurrence_at timestamptz, late boolean, outcome text,
        next_at timestamptz, next_local timestamp, retry_at timestamptz)
), moved as (
    update bellwire.entries e
    set version = e.version + 1,
        status = case when m.next_at is not null or m.retry_at is not null then 'scheduled'
                      when m.outcome = 'missed' then 'missed' else 'fired' end,
        due_at = coalesce(m.next_at, m.occurrence_at),
        due_local = coalesce(m.next_local, case when m.next_at is null then e.due_local end),
        tzdata = :tzdata,
        retry_at = m.retry_at,
        last_fired_at = case when m.is_new then bellwire.now() else e.last_fired_at end,
        alert_at = case when m.is_new and m.outcome is not null then m.occurrence_at else e.alert_at end,
        snoozed_until = case when not m.is_new then e.snoozed_until end
    from mutations m where e.id = m.id and e.id = any (array(select id from mutations))
      and e.version = m.version
    returning e.id, e.user_id, m.occurrence_at, m.late, m.outcome, m.is_new
), fired as (
    insert into bellwire.firings (entry_id, user_id, occurrence_at, late, outcome)
    select id, user_id, occurrence_at, late, outcome from moved where is_new
    on conflict do nothing
    returning entry_id, occurrence_at
)
select cast(json_agg(fired) as text) from fired

-- name: end_snoozes
with ended as (
    update bellwire.entries set version = version + 1, snoozed_until = null
    where id = any (cast(:ids as bigint[])) and snoozed_until <= bellwire.now()
    returning id, alert_at
), repeated as (
    update bellwire.firings f set rings = rings + 1
    from ended where f.entry_id = ended.id and f.occurrence_at = ended.alert_at
    returning entry_id, occurrence_at
)
select cast(json_agg(repeated) as text) from repeated

-- name: postpone_entry
update bellwire.entries
set retry_at = :retry_at,
    snoozed_until = case when snoozed_until < :retry_at then :retry_at else snoozed_until end
where id = :id

-- name: enqueue_notifications
-- No dedupe key is needed, because the primary key of `firings` already prevents duplicates.
-- Identical job runs share a subject, so a new run replaces those that are still pending.
with input as materialized (
    select e.user_id, e.kind, f.outcome is null as is_job_run, f.occurrence_at,
           case when f.outcome is not null then bellwire.build_entry_subject(e.id)
                when e.kind = 'job'
                then cast(:job_subject_prefix as text) || cast(jsonb_build_array(e.workspace, e.job) as text)
           end as subject,
           case when f.outcome is not null
                then jsonb_build_object('outcome', f.outcome, 'summary', f.summary, 'link', f.link, 'ring', f.rings)
                else jsonb_build_object('job', e.job, 'workspace', e.workspace) end
           || jsonb_build_object(
                'entry_id', cast(e.id as text), 'occurrence_at', bellwire.format_timestamp(f.occurrence_at),
                'title', e.title, 'message', e.message, 'late', f.late) as data
    from json_to_recordset(cast(:firings as json)) as r (entry_id bigint, occurrence_at timestamptz),
        lateral (select * from bellwire.entries where id = r.entry_id limit 1) e,
        lateral (select * from bellwire.firings
                 where entry_id = r.entry_id and occurrence_at = r.occurrence_at limit 1) f
)
select count(*) from bellwire.enqueue_notifications(array(
    select cast((
        user_id, kind, data, subject, bellwire.hash_user_key(user_id, subject), bellwire.now(),
        case when is_job_run then occurrence_at + make_interval(secs => :grace_seconds) end,
        case when is_job_run then cast(:job_queue as text) end
    ) as bellwire.new_notification) from input))

-- name: lock_outdated_entries
select id, substr(series, 1, :header_length) as series, due_at, due_local from bellwire.entries
where tzdata < :tzdata and status = 'scheduled' and due_local is not null
order by tzdata limit :limit for update skip locked

-- name: update_due_times
-- Without the array of ids, the join is planned as a scan of the table.
with t as materialized (select * from json_to_recordset(cast(:due_times as json)) as t (id bigint, due_at timestamptz))
update bellwire.entries e set version = version + 1, due_at = t.due_at, tzdata = :tzdata
from t where e.id = t.id and e.id = any (array(select id from t))
