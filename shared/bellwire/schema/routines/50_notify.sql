-- A session caches these functions' plans, so `enable_seqscan` is off: a plan made for a small table must
-- still use its index when the table has grown.
create or replace function bellwire.notify(
    user_id text, type text, data jsonb = '{}', dedupe_key text = null, subject text = null,
    send_at timestamptz = null, expires_at timestamptz = null
) returns bigint language plpgsql security definer set search_path = '' set enable_seqscan = off as $$
declare
    _type bellwire.types;
    _data jsonb := coalesce(nullif(data, 'null'), '{}');
    _dedupe bytea := bellwire.hash_user_key(user_id, nullif(dedupe_key, ''));
    _due_at timestamptz := greatest(send_at, bellwire.now());
    _error text := coalesce(
        bellwire.get_user_id_error(user_id),
        case when subject ^@ 'bellwire:' then 'subjects that begin with bellwire: are reserved'
             when _due_at > '9999-01-01Z' then 'send_at is too far in the future' end,
        bellwire.get_data_error(_data));
    _id bigint;
begin
    if user_id ^@ '{' or user_id ^@ '(' then
        perform bellwire.reject_untyped_user_list(user_id);
    end if;
    select * into _type from bellwire.types where name = type and not retired;
    if not found then
        raise invalid_parameter_value using
            message = format('unknown notification type %L; the known types are: %s', type,
                (select string_agg(name, ', ' order by name) from bellwire.types where not retired)),
            hint = 'Add it to bellwire.toml and run `bellwire migrate`.';
    end if;

    if user_id is null or user_id = '' then
        return null;
    elsif _error is not null then
        return bellwire.record_rejection(user_id, _type, _error);
    elsif _dedupe is not null and not bellwire.is_serializable() then
        select n.id into _id from bellwire.notifications n
        where n.dedupe = _dedupe and n.type = _type.name and n.due_at > bellwire.now() - bellwire.get_dedupe_period();
        if found then
            return _id;
        end if;
    end if;
    return bellwire.enqueue_notification(user_id, _type, _data, _dedupe, nullif(subject, ''), _due_at, expires_at);
end $$;

create or replace function bellwire.cancel(user_id text, subject text) returns void
language sql security definer set search_path = '' set enable_seqscan = off
begin atomic
    select bellwire.enqueue_badge_update_for_subject(cancel.user_id, cancel.subject);

    insert into bellwire.notifications (user_id, subject, thread)
    select cancel.user_id, cancel.subject, bellwire.hash_user_key(cancel.user_id, cancel.subject)
    where cancel.user_id <> '' and bellwire.get_user_id_error(cancel.user_id) is null and cancel.subject <> '';
end;

-- Also covers notifications that are not yet due, so that a chat can delay a push and drop it once it is read.
-- It inserts a marker, because an update could deadlock the app's transaction or fail under REPEATABLE READ.
create or replace function bellwire.mark_read(user_id text, subject text) returns void
language plpgsql security definer set search_path = '' set enable_seqscan = off as $$
declare
    _thread bytea := bellwire.hash_user_key(user_id, subject);
    _id bigint;
begin
    if _thread is null or user_id = '' or bellwire.get_user_id_error(user_id) is not null then
        return;
    end if;
    perform bellwire.enqueue_badge_update_for_subject(user_id, subject);

    if bellwire.is_serializable() then
        -- The change's id is above every earlier notification's. Retention lowers the marker with the change.
        insert into bellwire.changes (user_id, subject) values (user_id, subject) returning id into _id;
        insert into bellwire.read_markers (thread, notification_id) values (_thread, _id);
        return;
    end if;

    insert into bellwire.read_markers (thread, notification_id)
    select _thread, id from (
        select id from bellwire.notifications where thread between _thread and _thread
        order by thread desc, id desc limit 1) newest
    where (select true from bellwire.find_read_markers(_thread, newest.id) limit 1) is null;
    -- An entry's alert can be dismissed when its item is already read.
    if found or subject ^@ 'bellwire:entry:' then
        insert into bellwire.changes (user_id, subject) values (user_id, subject);
    end if;
end $$;
