-- name: register_devices
select count(bellwire.register_device(value, key, 'android')) from json_each_text(cast(:owners as json))

-- name: insert_notifications
select count(bellwire.notify(user_id, type, jsonb_build_object('label', label) || cast(:data as jsonb)))
from json_to_recordset(cast(:items as json)) as item (label text, user_id text, type text)

-- name: has_pending_delivery
select exists (
    select from bellwire.deliveries d
    where status = 'pending' and (
        select user_id !~ '^bystander' and (user_id = cast(:except_user as text)) is not true
               and (subject = cast(:except_subject as text)) is not true
        from bellwire.notifications where id = d.notification_id))

-- name: list_outcomes
select n.data ->> 'label', o.status, o.error
from bellwire.notifications n join bellwire.outbox o on o.notification_id = n.id
where starts_with(n.data ->> 'label', :prefix)
