-- NOTIFY serializes commits on one cluster-wide lock, so writers send it only while the relay is idle. An
-- idle relay holds this advisory lock. A writer that acquires it keeps the relay polling until it commits.
create or replace function bellwire.is_relay_idle() returns boolean language sql
return not pg_try_advisory_xact_lock_shared(hashtext('bellwire'), 1);

-- Inserts one notification and its deliveries. This is enqueue_notifications() without the set-up cost of
-- a set, because it runs in the app's transaction.
create or replace function bellwire.enqueue_notification(
    _user_id text, _type bellwire.types, _data jsonb, _dedupe bytea, _subject text,
    _due_at timestamptz, _expires_at timestamptz
) returns bigint language plpgsql as $$
declare
    _id bigint;
    _queue text;
begin
    insert into bellwire.notifications (
        user_id, type, in_inbox, data, dedupe, subject, thread, due_at, expires_at, push_expires_at)
    values (_user_id, _type.name, _type.in_inbox, _data, _dedupe, _subject,
            bellwire.hash_user_key(_user_id, _subject), _due_at, _expires_at, _due_at + _type.ttl)
    returning id into _id;

    foreach _queue in array _type.queues loop
        insert into bellwire.deliveries (notification_id, queue, next_attempt_at) values (_id, _queue, _due_at);
        if bellwire.is_relay_idle() then
            notify bellwire;
        end if;
    end loop;
    return _id;
end $$;

-- Inserts a set of notifications and their deliveries. A row that names a queue is internal: it goes to
-- that queue alone, and takes neither the inbox nor the TTL from its type. The caller sends the wake-up.
-- With `_error`, the deliveries are inserted as dead letters.
create or replace function bellwire.enqueue_notifications(_rows bellwire.new_notification[], _error text = null)
returns table (id bigint, thread bytea) language sql
begin atomic
    with input as materialized (
        select nextval('bellwire.notifications_id_seq') as id, r.user_id, r.type, r.data, r.subject, r.thread,
               r.due_at, t.in_inbox and r.queue is null as in_inbox,
               r.expires_at, case when r.queue is null then r.due_at + t.ttl end as push_expires_at,
               case when r.queue is null then t.queues else array[r.queue] end as queues
        from unnest(_rows) r join bellwire.types t on t.name = r.type
    ), new_notifications as (
        insert into bellwire.notifications (
            id, user_id, type, in_inbox, data, subject, thread, due_at, expires_at, push_expires_at)
        overriding system value
        select id, user_id, type, in_inbox, data, subject, thread, due_at, expires_at, push_expires_at from input
    ), new_deliveries as (
        insert into bellwire.deliveries (notification_id, queue, next_attempt_at, status, finished_at, error)
        select id, unnest(queues), due_at, cast(case when _error is null then 'pending' else 'failed' end as bellwire.status),
               case when _error is not null then due_at end, _error
        from input
    )
    select id, thread from input;
end;

-- Records rejected input as a dead letter. It takes no dedupe key and replaces nothing.
create or replace function bellwire.record_rejection(_user_id text, _type bellwire.types, _error text) returns bigint
language sql
return (
    -- The user id keeps one character more than the limit, so that it cannot become another user's.
    select id from bellwire.enqueue_notifications(array[
        (left(_user_id, 256), _type.name, null, null, null, bellwire.now(), null, coalesce(_type.queues[1], 'inbox'))
    ]::bellwire.new_notification[], _error));

-- Enqueues the push that updates the iOS badge, when the unread items `_ids` stop counting. It only reads
-- and inserts, so it never waits. Its fixed subject collapses a burst, and the count is taken when it is sent.
-- No update is needed if no push since the oldest of those items can have counted it. With null
-- `_ids`, it does not check that.
create or replace function bellwire.enqueue_badge_update(_user_id text, _ids bigint[]) returns void
language plpgsql as $$
declare
    _devices text[] := array(select id from bellwire.devices where user_id = _user_id and platform = 'ios');
begin
    if _devices <> '{}' then
        perform bellwire.enqueue_notification(_user_id, badge, '{}', null, 'bellwire:badge', bellwire.now(), null)
        from bellwire.types badge
        where badge.name = 'badge' and case when _ids is null then true else (
            select count(*) = 20 or bool_or(coalesce(
                -- The user can read a push before its worker has saved the result.
                (select bool_or(claim_token is not null or exists (select from unnest(_devices) d where outcomes ->> d = 'sent'))
                 from bellwire.deliveries where notification_id = n.id and queue ^@ 'push.'),
                -- Its push has been pruned, unless its type has none.
                (select bool_or(queue ^@ 'push.') from bellwire.types, unnest(queues) queue where name = n.type)))
            from (
                select id, type from bellwire.notifications
                where user_id = _user_id and due_at <= bellwire.now()
                  and due_at >= (select unread_since from bellwire.get_unread_since(_ids))
                order by due_at desc limit 20) n) end;
    end if;
end $$;

-- Under SERIALIZABLE, reading a table that other app transactions insert into takes predicate locks, which
-- abort transactions that only share an index page. The public functions therefore skip such reads there.
create or replace function bellwire.is_serializable() returns boolean language sql stable parallel safe
return current_setting('transaction_isolation') = 'serializable';

-- Enqueues a badge update for the subject's unread item, before the caller reads or cancels it.
create or replace function bellwire.enqueue_badge_update_for_subject(_user_id text, _subject text) returns void
language plpgsql as $$
declare
    _thread bytea := bellwire.hash_user_key(_user_id, _subject);
begin
    if not exists (select from bellwire.devices where user_id = _user_id and platform = 'ios') then
        return;
    elsif bellwire.is_serializable() then
        perform bellwire.enqueue_badge_update(_user_id, null);
    else
        perform bellwire.enqueue_badge_update(_user_id, array[id]) from (
            -- Unlike equality, the range keeps `thread` in the order, so that only its index can serve it.
            select id, in_inbox, seen_at, read_at from bellwire.notifications
            where thread between _thread and _thread and (due_at <= bellwire.now()) is true
            order by thread desc, id desc limit 1) newest
        where in_inbox and seen_at is null and read_at is null
          and (select true from bellwire.find_read_markers(_thread, newest.id) limit 1) is null;
    end if;
end $$;
