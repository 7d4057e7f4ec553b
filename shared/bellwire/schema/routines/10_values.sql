-- `migrate` applies the files of this directory in order, whenever one changes. Each statement must be
-- `create or replace`, because an app's objects may depend on these. A revision drops what is obsolete.
-- bellwire.now() is not here: `bellwire dev` replaces it to move the clock.

-- A fixed-size hash of a user's key of any length, for indexes and for a push's collapse tag.
create or replace function bellwire.hash_user_key(user_id text, key text) returns bytea
language sql stable parallel safe
return substr(sha256(convert_to(length(user_id)::text || ':' || user_id || key, 'UTF8')), 1, 16);

-- Whether the text form of `data` is over a megabyte, without printing it: 1e131071 prints as 131 KB.
create or replace function bellwire.is_too_large_to_print(data jsonb) returns boolean
language plpgsql immutable parallel safe as $$
declare
    _size bigint := pg_column_size(data || '{}');  -- The concatenation decompresses it.
    _number jsonb;
begin
    for _number in select jsonb_path_query(data, 'strict $.** ? (@.type() == "number")') where _size <= 1e6 loop
        _size := _size + octet_length(_number::text);
        exit when _size > 1e6;
    end loop;
    return _size > 1e6;
end $$;

-- The validation error for a notification's data, or null.
create or replace function bellwire.get_data_error(data jsonb) returns text language sql stable parallel safe
return case
    when jsonb_typeof(data) <> 'object' then 'data must be a JSON object, not ' || jsonb_typeof(data)
    when data @? 'strict $.**{33}' then 'data is nested more than 32 levels deep'
    when (pg_column_size(data) > 512 or pg_column_compression(data) is not null) and bellwire.is_too_large_to_print(data)
        then 'data is far too large, and the limit is 16 KB (16384 bytes)'
    when octet_length(data::text) > 16384
        then 'data is ' || octet_length(data::text)::text || ' bytes, and the limit is 16 KB (16384 bytes)'
end;

-- The validation error for a user id, or null. An HTTP header drops outer white space, and would then
-- identify another user. It cannot contain a control character other than a tab.
create or replace function bellwire.get_user_id_error(user_id text) returns text
language sql immutable parallel safe
return case
    when length(user_id) > 255 then 'user_id is longer than 255 characters'
    when user_id <> btrim(user_id, E' \t\r\n') then 'user_id begins or ends with white space'
    when user_id collate "C" ~ E'[\\x01-\\x08\\x0a-\\x1f\\x7f]' then 'user_id contains a line break or control character'
    when user_id collate "C" ~ E'^[ \\t\\u0085\\u00a0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000]+$'
        then 'user_id contains only white space'
end;

-- The subject of an entry's notifications, so that each alert replaces the previous one.
create or replace function bellwire.build_entry_subject(entry_id bigint) returns text
language sql immutable parallel safe
return 'bellwire:entry:' || entry_id::text;

-- The API's timestamp format.
create or replace function bellwire.format_timestamp(instant timestamptz) returns text
language sql stable parallel safe
return replace(to_char(instant at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), '.000000', '');
