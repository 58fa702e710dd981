//! Acting as another role.

#[cfg(before_pg16)]
use pgrx::pg_sys::is_member_of_role as member_can_set_role;
#[cfg(not(before_pg16))]
use pgrx::pg_sys::member_can_set_role;
use pgrx::pg_sys::{self, Oid};

use super::spi;

#[derive(Clone, Copy)]
pub enum Restriction {
    /// As for `REINDEX`: nothing may change the session's state, which the caller goes on to use.
    SessionState,
    /// The same, and as for the check of a foreign key, `FORCE ROW LEVEL SECURITY` hides no row from a table's owner.
    SessionStateWithoutPolicies,
    /// As for `SECURITY DEFINER`. Unlike the others, it allows `CREATE TEMP TABLE`.
    RoleOnly,
}

/// Runs `body` as `owner`, so that the owner's functions do not run with the caller's other privileges.
///
/// The role does not change unless the caller has the owner's privileges and could `SET ROLE` to it, so the caller
/// gains nothing either. `search_path` keeps its meaning, and settings are reverted afterwards.
pub fn run_as_owner<T>(owner: Oid, restriction: Restriction, body: impl FnOnce() -> T) -> T {
    // SAFETY: these accept any two OIDs.
    let (caller, should_switch) = unsafe {
        let caller = pg_sys::GetUserId();
        (caller, caller != owner && has_privileges_of(owner) && member_can_set_role(caller, owner))
    };
    let search_path = spi::resolve_search_path();
    spi::with_settings(&[(c"search_path", &search_path)], || match restriction {
        _ if should_switch => run_as(owner, restriction, body),
        Restriction::SessionStateWithoutPolicies => run_as(caller, restriction, body),
        _ => body(),
    })
}

/// For fixed queries on the catalog, which call nothing that a user has defined.
pub fn run_as_superuser<T>(body: impl FnOnce() -> T) -> T {
    run_as(pg_sys::BOOTSTRAP_SUPERUSERID.into(), Restriction::SessionState, body)
}

fn run_as<T>(role: Oid, restriction: Restriction, body: impl FnOnce() -> T) -> T {
    let flags = match restriction {
        Restriction::SessionState => {
            pg_sys::SECURITY_LOCAL_USERID_CHANGE | pg_sys::SECURITY_RESTRICTED_OPERATION
        }
        Restriction::SessionStateWithoutPolicies => {
            pg_sys::SECURITY_LOCAL_USERID_CHANGE
                | pg_sys::SECURITY_RESTRICTED_OPERATION
                | pg_sys::SECURITY_NOFORCE_RLS
        }
        Restriction::RoleOnly => pg_sys::SECURITY_LOCAL_USERID_CHANGE,
    };
    let (mut caller, mut context) = (Oid::INVALID, 0);
    // SAFETY: these set variables of this backend. After an error, the abort restores them.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut caller, &mut context);
        pg_sys::SetUserIdAndSecContext(role, context | flags as i32);
        let result = body();
        pg_sys::SetUserIdAndSecContext(caller, context);
        result
    }
}

pub fn has_privileges_of(role: Oid) -> bool {
    // SAFETY: it accepts any two OIDs.
    unsafe { pg_sys::has_privs_of_role(pg_sys::GetUserId(), role) }
}

/// Whether `SET ROLE` would succeed.
pub fn can_set_role(role: Oid) -> bool {
    // SAFETY: these read this backend's state, and accept any OIDs.
    unsafe {
        !(pg_sys::InLocalUserIdChange() || pg_sys::InSecurityRestrictedOperation())
            && member_can_set_role(pg_sys::GetSessionUserId(), role)
    }
}
