-- name: list_app_roles
-- The roles with EXECUTE on every public function, which is what bellwire.grant_to() grants.
with public_functions as (
    select proacl from pg_proc where pronamespace = to_regnamespace('bellwire') and prosecdef
)
select rolname from public_functions, aclexplode(proacl) join pg_roles on pg_roles.oid = grantee
where rolname not in ('anon', 'authenticated')
group by rolname having count(*) >= (select count(*) from public_functions)

-- name: grant_public_functions
select bellwire.grant_to(:role)

-- name: list_revoke_statements
-- Default privileges can grant access to any new object, so this reads the actual ACLs.
with target as (select to_regnamespace('bellwire') as schema),
objects (kind, name, acl) as (
    select 'schema', quote_ident(nspname), nspacl from pg_namespace
    where nspname in ('bellwire', 'bellwire_realtime')
    union all
    select 'table', cast(cast(oid as regclass) as text), relacl from pg_class, target where relnamespace = schema
    union all
    select 'table', cast(cast(attrelid as regclass) as text), attacl
    from pg_attribute join pg_class on pg_class.oid = attrelid, target where relnamespace = schema
    union all
    select 'routine', cast(cast(oid as regprocedure) as text), coalesce(proacl, acldefault('f', proowner))
    from pg_proc where pronamespace in (to_regnamespace('bellwire'), to_regnamespace('bellwire_realtime'))
    union all
    select 'type', cast(cast(oid as regtype) as text), coalesce(typacl, acldefault('T', typowner))
    from pg_type, target where typnamespace = schema and typcategory <> 'A'
)
select distinct concat_ws(' ', 'revoke all on', kind, name, 'from', coalesce(rolname, 'public'), 'cascade')
from objects, aclexplode(acl) left join pg_roles on pg_roles.oid = grantee
where grantee = 0 or rolname in ('anon', 'authenticated')

-- name: get_realtime_state
select has_policy, has_policy and relrowsecurity as is_protected,
       exists (select from pg_publication_rel join pg_publication p on p.oid = prpubid
               where pubname = 'supabase_realtime' and prrelid = notifications.oid) as is_published,
       to_regclass('bellwire.emulated') is not null as is_emulated,
       case when to_regrole('authenticated') is null then 'role authenticated'
            when not exists (select from pg_proc where pronamespace = to_regnamespace('auth') and proname = 'uid')
                then 'function auth.uid()'
            when not exists (select from pg_publication where pubname = 'supabase_realtime')
                then 'publication supabase_realtime'
       end as missing_prerequisite
from pg_class notifications,
     lateral (select exists (select from pg_policy where polrelid = notifications.oid and polname = 'own_inbox')
              as has_policy) policy
where notifications.oid = to_regclass('bellwire.notifications')

-- name: create_policy
-- Inbox membership depends on rows that the user cannot read, so it needs a security definer function.
-- A policy needs only EXECUTE on it. A direct call also needs USAGE on its schema, which is never granted.
create schema if not exists bellwire_realtime;
create or replace function bellwire_realtime.in_inbox(bigint) returns boolean
language sql stable security definer set search_path = ''
as 'select exists (select from bellwire.inbox where id = $1)';
alter table bellwire.notifications enable row level security;
drop policy if exists own_inbox on bellwire.notifications;
create policy own_inbox on bellwire.notifications for select to authenticated
using (user_id = cast((select auth.uid()) as text) and bellwire_realtime.in_inbox(id))

-- name: grant_realtime_access
grant usage on schema bellwire to authenticated;
grant execute on function bellwire_realtime.in_inbox to authenticated;
grant select (id, user_id, type, subject, data, created_at, due_at, seen_at, read_at)
on bellwire.notifications to authenticated

-- name: drop_policy
drop policy own_inbox on bellwire.notifications;
alter table bellwire.notifications disable row level security;
drop function bellwire_realtime.in_inbox;
drop schema bellwire_realtime

-- name: add_to_publication
alter publication supabase_realtime add table bellwire.notifications

-- name: remove_from_publication
alter publication supabase_realtime drop table bellwire.notifications
