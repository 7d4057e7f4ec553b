-- name: install_audit_trigger
-- deliveries.lost_attempts counts every claim of a claimed row, so it would hide a broken lease.
-- This trigger independently records each attempt that ends abnormally.
create table attempt_audit (notification_id bigint, event text, outcomes jsonb, recorded_at timestamptz);

create function audit_attempt() returns trigger language plpgsql as $$
begin
    insert into public.attempt_audit values (
        new.notification_id,
        case when old.claim_token is null then 'unfenced write'
             when new.claim_token is null then 'result saved'
             when old.lease_expires_at <= clock_timestamp() then 'lease expired'
             else 'lease broken' end,
        new.outcomes, clock_timestamp());
    return null;
end $$;

create trigger audit_attempt after update of claim_token on bellwire.deliveries for each row
when ((old.claim_token is null) = (new.claim_token is null)
      or new.claim_token is null and new.attempts = old.attempts and new.status <> 'sent')
execute function audit_attempt();

-- Maps each label to the delivery that sends it. For a digest item, that is the digest's delivery.
create view labelled_deliveries as
select concat(case when item.queue = 'webhook.job' then 'webhook ' end, coalesce(data ->> 'label', data ->> 'title')) as label,
       d.notification_id, d.first_attempt_at, d.finished_at
from bellwire.notifications n
join bellwire.deliveries item on item.notification_id = n.id
join bellwire.deliveries d on d.notification_id = coalesce(item.digest_id, n.id)
where n.subject is distinct from 'bellwire:digest'

-- name: list_deliveries
select label, date_part('epoch', coalesce(first_attempt_at, 'infinity')),
       date_part('epoch', coalesce(finished_at, 'infinity'))
from labelled_deliveries

-- name: list_audited_attempts
select label, event, date_part('epoch', recorded_at), (
    select coalesce(jsonb_object_agg(coalesce(token, key), value), '{}')
    from jsonb_each(outcomes) left join bellwire.devices on id = cast(nullif(key, 'webhook') as bigint))
from attempt_audit join labelled_deliveries using (notification_id)

-- name: list_unfinished_deliveries
-- A single-attempt job may fail, but only because of an injected fault.
select concat_ws(' ', id, type, status, error)
from bellwire.deliveries join bellwire.notifications on id = notification_id
where status <> 'sent' and digest_id is null
  and not (status = 'failed' and data @> '{"job": {"name": "once"}}'
           and error ~ 'lease expired|no response|503')
