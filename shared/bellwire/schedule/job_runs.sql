-- name: lock_entries
-- Returns the runs whose entry another transaction holds.
select cast(n.id as text) from bellwire.notifications n, cast(n.data ->> 'entry_id' as bigint) as entry_id
where n.id = any (cast(:ids as bigint[]))
  and (select true from bellwire.entries where id = entry_id for no key update skip locked) is null
  and (select true from bellwire.entries where id = entry_id)

-- name: save_reports
with reports as materialized (
    select r.*, e.status from json_to_recordset(cast(:reports as json)) as r (
        entry_id bigint, occurrence_at timestamptz, outcome text, summary text, link text)
    join bellwire.entries e on e.id = r.entry_id
), recorded as (
    update bellwire.firings f set outcome = r.outcome, summary = r.summary, link = r.link, done_at = null
    from reports r where f.entry_id = r.entry_id and f.occurrence_at = r.occurrence_at
    returning f.entry_id, f.occurrence_at, f.outcome, r.status
), latest as (
    select distinct on (entry_id) entry_id, occurrence_at, outcome from recorded
    where status <> 'cancelled' order by entry_id, occurrence_at desc
), alerted as (
    update bellwire.entries e
    set version = version + 1, alert_at = latest.occurrence_at,
        status = case when e.status = 'fired' and latest.outcome = 'missed' and e.due_at = latest.occurrence_at
                      then 'missed' else e.status end
    from latest where e.id = latest.entry_id and latest.occurrence_at >= coalesce(e.alert_at, '-infinity')
    returning latest.entry_id, latest.occurrence_at
)
select cast(json_agg(alerted) as text) from alerted
