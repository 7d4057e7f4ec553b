-- name: list_dead_letters
-- Newest first, so a replay never selects a row that it has replayed and that has failed again.
-- WITH TIES keeps one notification's channels together.
select d.notification_id, d.queue, d.finished_at as failed_at, d.attempts, d.error, n.user_id, n.type, n.skip_reason,
       bellwire.is_single_attempt(d.notification_id, d.queue) as is_single_attempt
from (
    select * from bellwire.deliveries d
    -- With ids or a user, the cast stops the planner from using the index of all failed rows.
    where case when cast(:ids as bigint[]) is null and cast(:user_id as text) is null
               then status = 'failed' else cast(status as text) = 'failed' end
      and finished_at >= coalesce(cast(:since as timestamptz), '-infinity')
      and finished_at <= coalesce(cast(:before_at as timestamptz), 'infinity')
      and (finished_at, notification_id) < (coalesce(cast(:before_at as timestamptz), 'infinity'), cast(:before_id as bigint))
      and (cast(:ids as bigint[]) is null or notification_id = any (:ids))
      and (cast(:channel as text) is null or :channel in (queue, split_part(queue, '.', 1)))
      and (cast(:error as text) is null or strpos(lower(error), lower(:error)) > 0)
      and (cast(:user_id as text) is null
           or notification_id = any (array(select id from bellwire.notifications where user_id = :user_id)))
      and (cast(:type as text) is null
           or lower(:type) = (select lower(type) from bellwire.notifications where id = d.notification_id))
    order by finished_at desc, notification_id desc fetch first (cast(:limit as integer)) rows with ties
) d, lateral (
    select user_id, type, s.reason as skip_reason from bellwire.notifications n, bellwire.get_skip_reason(n, d.queue) s
    where id = d.notification_id limit 1) n
order by d.finished_at desc, d.notification_id desc

-- name: lock_dead_letters
select cast(json_agg(json_build_array(d.ctid, d.queue, d.outcomes, array(
    select cast(id as text) from bellwire.devices
    where user_id = (select user_id from bellwire.notifications where id = d.notification_id)))) as text)
from unnest(cast(:ids as bigint[]), cast(:queues as text[])) as keys (id, queue), lateral (
    select ctid, notification_id, queue, outcomes from bellwire.deliveries
    where notification_id = keys.id and queue = keys.queue and cast(status as text) = 'failed'
    for update skip locked) d

-- name: requeue_deliveries
-- :outcomes maps the ctid of each locked row to its new outcomes.
with input as materialized (select cast(:outcomes as jsonb) as outcomes)
update bellwire.deliveries d
set status = 'pending', next_attempt_at = bellwire.now(), finished_at = null, error = null,
    attempts = 0, lost_attempts = 0, first_attempt_at = null,
    outcomes = (select outcomes from input) -> cast(d.ctid as text)
where ctid = any (array(select cast(jsonb_object_keys(outcomes) as tid) from input))

-- name: notify_relay
select pg_notify('bellwire', '') where bellwire.is_relay_idle()
