-- Why this data cannot be stored, or null.
create function bellwire.fault_in(data jsonb) returns text language sql stable parallel safe
return case
    when jsonb_typeof(data) <> 'object' then 'data must be a JSON object, not ' || jsonb_typeof(data)
    when octet_length(data::text) > 16384
        then 'data is ' || octet_length(data::text)::text || ' bytes, and the limit is 16 KB (16384 bytes)'
    when data @? 'strict $.**{33}' then 'data is nested more than 32 levels deep'
end;

-- Why this cannot be a user's id, or null. An HTTP header loses the spaces at its ends, and would name another user.
create function bellwire.fault_in_id(user_id text) returns text language sql immutable parallel safe
return case
    when length(user_id) > 255 then 'user_id is longer than 255 characters'
    when user_id <> btrim(user_id, E' \t\r\n') then 'user_id begins or ends with white space'
end;

-- NOTIFY makes commits queue for one cluster-wide lock, so it is sent only while the relay sleeps, which
-- it does holding this lock. A writer that gets the lock instead keeps the relay awake until it commits.
create function bellwire.relay_sleeps() returns boolean language sql
return not pg_try_advisory_xact_lock_shared(hashtext('bellwire'), 1);

-- The inserts behind notify(). Returns null when the dedupe key is taken.
create function bellwire.enqueue(
    _user_id text, _type bellwire.types, _data jsonb, _dedupe bytea, _subject text,
    _due_at timestamptz, _expires_at timestamptz
) returns bigint language plpgsql as $$
declare
    _id bigint;
    _lane text;
begin
    insert into bellwire.notifications (user_id, type, in_inbox, data, dedupe, subject, thread, due_at, expires_at)
    values (_user_id, _type.name, _type.in_inbox, _data, _dedupe, _subject,
            bellwire.fingerprint(_user_id, _subject), _due_at, coalesce(_expires_at, _due_at + _type.ttl))
    on conflict (dedupe) where dedupe is not null do nothing
    returning id into _id;

    if found then
        foreach _lane in array _type.lanes loop
            insert into bellwire.deliveries (notification_id, lane, next_attempt_at) values (_id, _lane, _due_at);
            if bellwire.relay_sleeps() then
                notify bellwire;
            end if;
        end loop;
    end if;
    return _id;
end $$;

-- Records why a notification could not be taken. It uses up no dedupe key and replaces nothing.
create function bellwire.refuse(_user_id text, _type bellwire.types, _fault text) returns bigint
language sql
begin atomic
    with refused as (
        -- One character more than a user id may have, so that the row cannot become somebody else's.
        insert into bellwire.notifications (user_id, type) values (left(_user_id, 256), _type.name) returning id
    )
    insert into bellwire.deliveries (notification_id, lane, status, next_attempt_at, finished_at, error)
    select id, coalesce(_type.lanes[1], 'inbox'), 'failed', bellwire.now(), bellwire.now(), _fault from refused
    returning notification_id;
end;

create function bellwire.notify(
    user_id text, type text, data jsonb = '{}', dedupe_key text = null, subject text = null,
    send_at timestamptz = null, expires_at timestamptz = null
) returns bigint language plpgsql security definer set search_path = '' as $$
declare
    _type bellwire.types;
    _data jsonb := coalesce(nullif(data, 'null'), '{}');
    _dedupe bytea := bellwire.fingerprint(user_id, nullif(dedupe_key, ''));
    _due_at timestamptz := greatest(send_at, bellwire.now());
    _fault text := coalesce(
        bellwire.fault_in_id(user_id),
        case when subject ^@ 'bellwire:' then 'subjects that begin with bellwire: are reserved'
             when _due_at > '9999-01-01Z' then 'send_at is too far in the future' end,
        bellwire.fault_in(_data));
    _id bigint;
begin
    select * into _type from bellwire.types where name = type and not retired;
    if not found then
        raise invalid_parameter_value using
            message = format('unknown notification type %L; the known types are: %s', type,
                (select string_agg(name, ', ' order by name) from bellwire.types where not retired)),
            hint = 'Add it to bellwire.toml and run `bellwire migrate`.';
    end if;

    if user_id is null or user_id = '' then
        return null;
    elsif _fault is not null then
        return bellwire.refuse(user_id, _type, _fault);
    elsif _dedupe is null or current_setting('transaction_isolation') <> 'repeatable read' then
        _id := bellwire.enqueue(user_id, _type, _data, _dedupe, nullif(subject, ''), _due_at, expires_at);
    else
        -- On an older snapshot, ON CONFLICT raises when the key's row has been written since.
        begin
            _id := bellwire.enqueue(user_id, _type, _data, _dedupe, nullif(subject, ''), _due_at, expires_at);
        exception when serialization_failure then
            _id := null;
        end;
    end if;

    if _id is null then
        select id into _id from bellwire.notifications where dedupe = _dedupe;
    end if;
    return _id;
end $$;

create function bellwire.cancel(user_id text, subject text) returns void
language sql security definer set search_path = ''
begin atomic
    insert into bellwire.notifications (user_id, subject, thread)
    select cancel.user_id, cancel.subject, bellwire.fingerprint(cancel.user_id, cancel.subject)
    where length(cancel.user_id) between 1 and 255 and cancel.subject <> '';
end;

-- Covers what still waits for its send_at too, so a chat can hold a push back and drop it once it is read.
create function bellwire.mark_read(user_id text, subject text) returns void
language sql security definer set search_path = ''
begin atomic
    select bellwire.lower_badge(mark_read.user_id, array_agg(n.id))
    from bellwire.fingerprint(mark_read.user_id, mark_read.subject) as own (thread)
    join bellwire.notifications n on n.thread = own.thread
     and n.id > (select coalesce(max(notification_id), 0) from bellwire.read_marks mark where mark.thread = own.thread)
    where n.in_inbox and n.seen_at is null and n.read_at is null
    having count(*) > 0;

    with marked as (
        insert into bellwire.read_marks (thread, notification_id)
        select thread, id from (
            select * from bellwire.notifications
            where thread = bellwire.fingerprint(mark_read.user_id, mark_read.subject) order by id desc limit 1
        ) newest
        where not exists (select from bellwire.marks_on(newest.thread, newest.id))
        returning thread
    )
    -- An entry's alert can be dismissed when its item is already read.
    insert into bellwire.changes (user_id, subject)
    select mark_read.user_id, mark_read.subject
    where exists (select from marked)
       or starts_with(mark_read.subject, 'bellwire:entry:') and length(mark_read.user_id) <= 255;
end;
