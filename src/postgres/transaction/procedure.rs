//! A procedure that commits, and the locks that it holds across its transactions.

use pgrx::callconv::{Arg, ArgAbi};
use pgrx::nullable::Nullable;
use pgrx::pg_sys::{self, Oid};

use crate::model::error::Error;
use crate::postgres::call::report;

/// Proof that the call may end transactions.
pub struct Procedure(());

/// The last parameter of a `#[pg_extern]` function, which SQL does not declare.
pub struct CallContext {
    is_atomic: bool,
}

// SAFETY: it reads only the call's context, and takes no argument.
unsafe impl<'call> ArgAbi<'call> for CallContext {
    unsafe fn unbox_arg_unchecked(argument: Arg<'_, 'call>) -> Self {
        // SAFETY: the context is null or a node, whose tag identifies its struct.
        let context = unsafe {
            (*<pg_sys::FunctionCallInfo as ArgAbi>::unbox_arg_unchecked(argument))
                .context
                .cast::<pg_sys::CallContext>()
                .as_ref()
        };
        Self { is_atomic: context.is_none_or(|it| it.type_ != pg_sys::NodeTag::T_CallContext || it.atomic) }
    }

    unsafe fn unbox_nullable_arg(argument: Arg<'_, 'call>) -> Nullable<Self> {
        // SAFETY: as above.
        Nullable::Valid(unsafe { Self::unbox_arg_unchecked(argument) })
    }

    fn is_virtual_arg() -> bool {
        true
    }
}

pgrx::impl_sql_translatable!(CallContext, "internal");

impl CallContext {
    /// Commits the caller's transaction, and runs `body` in a new one. `name` is the procedure's, for an error.
    pub fn run(self, name: &'static str, body: impl FnOnce(&Procedure)) {
        // SAFETY: the context allows commits. After an error, the abort closes the connection and releases the locks.
        unsafe {
            if self.is_atomic || pg_sys::IsSubTransaction() {
                report::raise_in_postgres(Error::InTransactionBlock(name));
            }
            pg_sys::SPI_connect_ext(pg_sys::SPI_OPT_NONATOMIC as i32);
            let procedure = Procedure(());
            procedure.commit();
            body(&procedure);
            procedure.commit();
            pg_sys::LockReleaseSession(pg_sys::DEFAULT_LOCKMETHOD as _);
            pg_sys::SPI_finish();
        }
    }
}

impl Procedure {
    /// Starts a new transaction, in `READ COMMITTED`. It raises an error inside a subtransaction or a query.
    pub fn commit(&self) {
        let (context, source) = (pg_sys::GucContext::PGC_USERSET, pg_sys::GucSource::PGC_S_SESSION);
        // SAFETY: SPI checks that its current connection may commit. The level is set before the first snapshot.
        unsafe {
            pg_sys::SPI_commit();
            let (name, value) = (c"transaction_isolation".as_ptr(), c"read committed".as_ptr());
            pg_sys::set_config_option(
                name,
                value,
                context,
                source,
                pg_sys::GucAction::GUC_ACTION_LOCAL,
                true,
                0,
                false,
            );
            pg_sys::EnsurePortalSnapshotExists();
        }
    }

    /// Locks a number until [`Self::unlock`], or until the call ends in any way. Returns `false` if another call has
    /// locked it.
    pub fn try_lock(&self, job_id: Oid) -> bool {
        // SAFETY: any tag can be locked. An abort of the transaction releases the session locks of this method.
        let result =
            unsafe { pg_sys::LockAcquire(&make_lock_tag(job_id), pg_sys::ExclusiveLock as _, true, true) };
        result != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
    }

    /// Reverses one successful [`Self::try_lock`].
    pub fn unlock(&self, job_id: Oid) {
        // SAFETY: a lock that is not held only causes a warning.
        unsafe { pg_sys::LockRelease(&make_lock_tag(job_id), pg_sys::ExclusiveLock as _, true) };
    }
}

/// `pg_locks` shows it as sub-object 1 of the extension with this OID. No extension has sub-objects.
fn make_lock_tag(job_id: Oid) -> pg_sys::LOCKTAG {
    pg_sys::LOCKTAG {
        // SAFETY: it is set once, when the backend connects.
        locktag_field1: unsafe { pg_sys::MyDatabaseId }.to_u32(),
        locktag_field2: pg_sys::ExtensionRelationId.to_u32(),
        locktag_field3: job_id.to_u32(),
        locktag_field4: 1,
        locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
    }
}
