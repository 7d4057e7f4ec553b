-- name: list_pending_alerts
select cast(e.id as text) as entry_id, e.kind, e.title, e.message,
       f.occurrence_at, f.fired_at, f.late, f.outcome, f.summary, f.link
from (
    select id, kind, title, message, alert_at from bellwire.entries
    where user_id = :user_id and alert_at is not null and snoozed_until is null
      and (alert_at, id) < (coalesce(cast(:at as timestamptz), 'infinity'), cast(:id as bigint))
    order by alert_at desc, id desc
) e
cross join lateral (
    select * from bellwire.firings where entry_id = e.id and occurrence_at = e.alert_at limit 1) f
order by e.alert_at desc, e.id desc
limit :limit;

-- name: get_alerts_by_entry
select cast(e.id as text) as entry_id, e.user_id, e.kind, e.title, e.message,
       f.occurrence_at, f.fired_at, f.late, f.outcome, f.summary, f.link
from bellwire.entries e, lateral (
    select * from bellwire.firings where entry_id = e.id and occurrence_at = e.alert_at limit 1) f
where e.id = any (cast(:ids as bigint[])) and e.snoozed_until is null;

-- name: list_firings
select cast(entry_id as text) as entry_id, occurrence_at, fired_at, late, outcome, summary, link, rings, done_at
from bellwire.firings
where entry_id = :id and occurrence_at < coalesce(cast(:at as timestamptz), 'infinity')
order by occurrence_at desc
limit :limit;

-- name: find_occurrence
select min(occurrence_at) from bellwire.firings where entry_id = :id and occurrence_at between :first and :last;

-- name: get_latest_occurrence
select max(occurrence_at) from bellwire.firings where entry_id = :id;

-- name: snooze_alert
with reopened as (update bellwire.firings set done_at = null where entry_id = :id and occurrence_at = :at)
update bellwire.entries
set version = version + 1, alert_at = :at, snoozed_until = bellwire.now() + make_interval(mins => :minutes),
    status = case status when 'done' then 'fired' else status end
where id = :id;

-- name: mark_firing_done
update bellwire.firings set done_at = bellwire.now() where entry_id = :id and occurrence_at = :at and done_at is null;

-- name: dismiss_alert
update bellwire.entries
set version = version + 1, alert_at = null, snoozed_until = null,
    status = case when status in ('fired', 'missed') then 'done' else status end
where id = :id;
