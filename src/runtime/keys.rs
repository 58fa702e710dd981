//! Creates, lists, drops and reads secret keys. sql/public/key_store.sql describes where they are stored.
//!
//! No SQL runs, so a secret is in no plan, log or error, and nothing that the database's owner attaches to a relation
//! runs with another role's privileges.

use pgrx::pg_sys;
use rand::TryRng;

use crate::model::encoding::cipher::{Cipher, Secret};
use crate::model::error::{Error, Result};
use crate::model::limits::MAX_NAME_LENGTH;
use crate::postgres::call::datum::Text;
use crate::postgres::call::refresh::RefreshStatement;
use crate::postgres::catalog::extension;
use crate::postgres::catalog::invalidation::Command;
use crate::postgres::catalog::key_store::KeyStore;
use crate::postgres::catalog::scan::Snapshot;
use crate::postgres::sequence::check_writable;
use crate::postgres::transaction::subtransaction;

const TABLE_ALTERED: Error = Error::ObjectMissing("table snowflake_keys");
const STORE_ALTERED: Error = Error::ObjectMissing("materialized view key_store");

/// A cached key, which is valid for one command.
pub struct CachedKey {
    command: Command,
    name: [u8; MAX_NAME_LENGTH],
    name_length: usize,
    cipher: Cipher,
}

#[inline(always)]
pub fn get_cipher<'a>(cache: &'a mut Option<CachedKey>, name: Text) -> Result<&'a Cipher> {
    let command = Command::current();
    cache.take_if(|key| key.command != command || key.name[..key.name_length] != *name.0);
    match cache {
        Some(key) => Ok(&key.cipher),
        None => Ok(&cache.insert(load_key(name, command)?).cipher),
    }
}

#[cold]
fn load_key(name: Text, command: Command) -> Result<CachedKey> {
    let not_found = || Error::NoSuchKey(name.decode_prefix().into_owned());
    let mut name_buffer = [0; MAX_NAME_LENGTH];
    name_buffer.get_mut(..name.0.len()).ok_or_else(not_found)?.copy_from_slice(name.0);
    let cipher = Cipher::new(find_secret(name)?.ok_or_else(not_found)?);
    Ok(CachedKey { command, name: name_buffer, name_length: name.0.len(), cipher })
}

/// Reads a key for a caller who needs no privilege on it. The key is in the table if the database is of 0.2.0 or
/// earlier, or if the snapshot is from before its update.
fn find_secret(name: Text) -> Result<Option<Secret>> {
    let read_secret = |keys: KeyStore| {
        keys.read_secret(name.0, Snapshot::Active, |secret| {
            Secret::try_from(secret).map_err(|_| TABLE_ALTERED)
        })
    };
    // The table is locked first, which waits for an update that is creating the store.
    let table = open_table()?;
    let store = extension::open_key_store(pg_sys::AccessShareLock);
    let store = store.map(|store| KeyStore::new(store).ok_or(STORE_ALTERED)).transpose()?;
    store.and_then(read_secret).or_else(|| read_secret(table)).transpose()
}

fn open_table() -> Result<KeyStore> {
    extension::open_keys().and_then(KeyStore::new).ok_or(TABLE_ALTERED)
}

/// Opens the store for a role that has `privilege` on the table. The lock is held until the transaction ends.
fn open_store(operation: &'static str, privilege: u32, lock: u32) -> Result<KeyStore> {
    let table = open_table()?.relation;
    // `DELETE` cannot be granted on columns.
    let columns: &[i16] = if privilege == pg_sys::ACL_DELETE { &[] } else { &[1, 2] };
    // The store cannot apply the table's policies.
    if !table.has_privilege(privilege, columns) || table.is_row_security_active() {
        return Err(Error::KeysDenied(operation));
    }
    if privilege != pg_sys::ACL_SELECT {
        check_writable(operation)?;
    }
    extension::open_key_store(lock).and_then(|store| KeyStore::new(store.keep_locked())).ok_or(STORE_ALTERED)
}

/// Generates a secret from the operating system's random source.
pub fn generate_secret() -> Result<Secret> {
    let mut secret = Secret::default();
    rand::rngs::SysRng.try_fill_bytes(&mut secret).map_err(|_| Error::NoRandomness)?;
    Ok(secret)
}

/// Creates a key with `secret`, or with a random one.
pub fn create_key(name: Text, secret: Option<&[u8]>, if_not_exists: bool) -> Result<()> {
    if name.0.len() > MAX_NAME_LENGTH {
        return Err(Error::KeyNameTooLong(name.0.len()));
    }
    if let Some(length) = secret.map(<[u8]>::len).filter(|&length| length != size_of::<Secret>()) {
        return Err(Error::SecretLength(length));
    }
    store_key(name, secret, if_not_exists)
}

/// As [`create_key`], for a name and a secret of any length: a dump must restore whatever was stored.
pub fn store_key(name: Text, secret: Option<&[u8]>, if_not_exists: bool) -> Result<()> {
    let store = open_store("create a key", pg_sys::ACL_INSERT, pg_sys::RowExclusiveLock)?;
    store.is_writable().ok_or(STORE_ALTERED)?;
    let random_secret = generate_secret()?;
    let is_conflicting = |stored: &[u8]| secret.is_some_and(|secret| secret != stored);
    loop {
        if let Some(has_other_secret) = store.read_secret(name.0, Snapshot::CurrentCommand, is_conflicting) {
            let error = Error::KeyExists { name: name.decode_prefix().into_owned(), has_other_secret };
            return if if_not_exists && !has_other_secret { Ok(()) } else { Err(error) };
        }
        // A unique violation means that a concurrent transaction has committed the key.
        let insert = || store.insert(name.0, secret.unwrap_or(&random_secret));
        if subtransaction::run(insert, |()| true, |sqlstate| sqlstate == b"23505").is_ok() {
            return Ok(());
        }
    }
}

pub fn drop_key(name: Text) -> Result<()> {
    let store = open_store("drop a key", pg_sys::ACL_DELETE, pg_sys::ShareUpdateExclusiveLock)?;
    store.delete(name.0).ok_or_else(|| Error::NoSuchKey(name.decode_prefix().into_owned()))
}

pub fn list_keys() -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    Ok(open_store("read the keys", pg_sys::ACL_SELECT, pg_sys::AccessShareLock)?.list_keys())
}

/// Makes a refresh of the store concurrent. Otherwise a script that refreshes every materialized view in one
/// transaction would block every use of a key until its commit.
pub fn prepare_refresh(statement: RefreshStatement) {
    let store = extension::open_key_store(pg_sys::AccessShareLock);
    if let Some(store) = store.filter(|store| store.oid() == statement.find_view()) {
        statement.make_concurrent(store.owner());
    }
}

/// Moves the keys from the table to the store. The update script has locked both.
pub fn move_keys_to_store() -> Result<()> {
    let table = open_table()?;
    for (name, secret) in table.list_keys() {
        store_key(Text(&name), Some(&secret), false)?;
        table.delete(&name).ok_or(TABLE_ALTERED)?;
    }
    Ok(())
}
