-- The push that lowers the badge on iOS. It is born retired, so that no list offers it and notify() refuses it.
insert into bellwire.types (name, in_inbox, lanes, spec, retired)
values ('badge', false, '{push.normal}', '{"channels":["push"],"mutable":false,"quiet_hours":false}', true);

-- Call it with the inbox items that are becoming read. It only reads and inserts, so it waits for nobody.
-- Its one subject collapses a burst, and the count is taken when the push is sent.
create function bellwire.lower_badge(_user_id text, _ids bigint[]) returns void language plpgsql as $$
begin
    if exists (select from bellwire.devices where user_id = _user_id and platform = 'ios') then
        perform bellwire.enqueue(_user_id, badge, '{}', null, 'bellwire:badge', bellwire.now(), null)
        from bellwire.types badge
        where badge.name = 'badge' and exists (
            select from bellwire.deliveries item
            join bellwire.deliveries push
              on push.notification_id = coalesce(item.digest_id, item.notification_id) and push.lane = item.lane
            where item.notification_id = any (_ids) and starts_with(item.lane, 'push.')
              -- A push can be on the phone, and read, before its worker has recorded it.
              and (push.claim is not null or push.outcomes @? '$.* ? (@ == "sent")'));
    end if;
end $$;
