//! IDs for public use: as text and encrypted, and their keys.

use crate::model::encoding::public_id::Prefix;
use crate::model::encoding::text;
use crate::model::error::{Error, Result};
use crate::postgres::call::datum::{Bytea, Text};
use crate::postgres::call::refresh::RefreshStatement;
use crate::postgres::call::row::Rows;
use crate::postgres::call::{CallSiteCache, report, sql_function};
use crate::runtime::keys::{self, CachedKey};

#[inline(always)]
fn parse_prefix(key_name: Text<'_>) -> Result<Prefix<'_>> {
    Prefix::new(key_name.0).ok_or_else(|| Error::InvalidPrefix(key_name.decode_prefix().into_owned()))
}

sql_function! {
    fn snowflake_to_base62(id: i64) -> [u8; 11] {
        text::to_base62(id)
    }

    fn snowflake_from_base62(digits: Text) -> i64 {
        text::from_base62(digits.decode_prefix().as_bytes())
    }

    fn snowflake_to_base32(id: i64) -> [u8; 13] {
        text::to_base32(id)
    }

    fn snowflake_from_base32(digits: Text) -> i64 {
        text::from_base32(digits.decode_prefix().as_bytes())
    }

    fn snowflake_encrypt(id: i64, key_name: Text, cache: CallSiteCache<CachedKey>) -> i64 {
        keys::get_cipher(cache.0, key_name)?.encrypt(id)
    }

    fn snowflake_decrypt(id: i64, key_name: Text, cache: CallSiteCache<CachedKey>) -> i64 {
        keys::get_cipher(cache.0, key_name)?.decrypt(id)
    }

    fn snowflake_encode_public_id(id: i64, key_name: Text, cache: CallSiteCache<CachedKey>) -> Vec<u8> {
        let cipher = keys::get_cipher(cache.0, key_name)?;
        parse_prefix(key_name)?.encode(cipher.encrypt(id)?)
    }

    fn snowflake_decode_public_id(
        public_id: Text, key_name: Text, null_if_invalid: bool, cache: CallSiteCache<CachedKey>
    ) -> Option<i64> {
        let cipher = keys::get_cipher(cache.0, key_name)?;
        match parse_prefix(key_name)?.decode(public_id.0) {
            Ok(value) => cipher.decrypt(value).map(Some),
            Err(_) if null_if_invalid => Ok(None),
            Err(cause) => {
                let text = public_id.decode_prefix().into_owned();
                Err(Error::IdSyntax { format: "public", text, cause: cause.into() })
            }
        }
    }

    fn snowflake_create_key(name: Text, secret: Bytea, if_not_exists: bool) -> () {
        // `random` is the default of `secret` in sql/public/keys.sql.
        keys::create_key(name, Some(secret.0).filter(|secret| secret != b"random"), if_not_exists)
    }

    fn snowflake_store_key(name: Text, secret: Bytea) -> () {
        // The context of a COPY quotes the row.
        keys::store_key(name, Some(secret.0), true).map_err(|error| report::raise_without_context(error))
    }

    fn snowflake_drop_key(name: Text) -> () {
        keys::drop_key(name)
    }

    fn snowflake_list_keys() -> Rows<(Vec<u8>, Vec<u8>)> {
        keys::list_keys().map(Rows)
    }

    fn snowflake_prepare_refresh(statement: RefreshStatement) -> () {
        keys::prepare_refresh(statement);
        Ok(())
    }

    fn snowflake_move_keys() -> () {
        keys::move_keys_to_store()
    }
}
