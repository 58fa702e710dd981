//! The errors of the Rust code, each with its SQLSTATE, detail and hint.

use std::{fmt, io};

use super::ddl_error::DdlError;
use super::lease_error::LeaseError;
use super::time::WallTime;

pub type Result<T> = std::result::Result<T, Error>;

/// A table's column, as messages name it.
#[derive(Debug)]
pub struct ColumnName {
    pub table: String,
    pub column: String,
    /// The column's name as SQL writes it.
    pub identifier: String,
}

impl fmt::Display for ColumnName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "column {} of table {}", Error::quote(&self.column), Error::quote(&self.table))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Ddl(#[from] Box<DdlError>),

    #[error("{name} {value} is out of range: it must be {}", describe_range(*min, *max))]
    OutOfRange { name: &'static str, value: i64, min: i64, max: i64 },
    #[error("{0} cannot be null")]
    Null(&'static str),
    #[error("time {at} is outside the layout, which runs from {epoch} until {end}")]
    TimeOutsideLayout { at: WallTime, epoch: WallTime, end: WallTime },

    #[error("invalid input syntax for type snowflake_layout: {cause}")]
    LayoutSyntax { cause: String, presets: String },
    #[error("a layout's text cannot be longer than {0} bytes")]
    LayoutTextTooLong(usize),
    #[error("epoch {number} is too small for Unix milliseconds: it would mean {time}")]
    EpochNotMilliseconds { number: i64, time: WallTime },
    #[error("the layout's fields add up to {0} bits, but an ID has 64")]
    LayoutTooWide(i64),
    #[error("{time_bits} time bits of {tick_ms} ms run past the year 294276, where timestamptz ends")]
    LayoutTooLong { time_bits: i64, tick_ms: i64 },

    #[error("{column} has layout {column_layout}, but is used with layout {given_layout}")]
    LayoutMismatch { column: Box<ColumnName>, column_layout: String, given_layout: String },
    #[error("cannot change the layout of {column} to {new_layout}: it contains IDs in layout {old_layout}")]
    LayoutChange { column: Box<ColumnName>, old_layout: String, new_layout: String },
    #[error(
        "{column} cannot have a default in layout {child_layout}: its parent table has layout {parent_layout}"
    )]
    ChildLayout { column: Box<ColumnName>, child_layout: String, parent_layout: String },
    /// `layout` is `None` for the default layout.
    #[error("cannot evaluate a condition on {column}: it has legacy keys, whose age is not known")]
    LegacyKey { column: Box<ColumnName>, max_key: i64, layout: Option<String> },
    #[error("{0} has received a legacy key since this statement was planned")]
    LegacyKeyAdded(Box<ColumnName>),
    #[error("this query needs a later version of pg_snowflake's functions than this database has")]
    UpdateRequired,
    #[error("function declaration does not match the library: expected {0}")]
    DeclarationMismatch(String),
    #[error("the arguments are not those of a calendar function")]
    NotCalendarCall,
    #[error("out of memory")]
    OutOfMemory,

    #[error("pg_snowflake.machine is not set")]
    MachineUnset,
    #[error("the value given for pg_snowflake.{0} was rejected, so the node is not known")]
    SettingRejected(&'static str),
    #[error("pg_snowflake.registry and pg_snowflake.machine are both set")]
    RegistryAndMachine,
    #[error("could not lease a node: {0}")]
    NoLease(Box<LeaseError>),
    #[error("cannot generate an ID for datacenter {0}, machine {1}: the node belongs to lease pool {2}")]
    NodeInPool(i32, i32, String),
    #[error(
        "cannot generate an ID for datacenter {datacenter}, machine {machine}: other Citus servers may use the same node"
    )]
    NodeSharedByCitus { datacenter: i32, machine: i32, origin: String },
    #[error("this connection has not generated an ID yet")]
    NoLastId,
    /// The operation, such as "generate an ID".
    #[error("cannot {0} in a read-only transaction")]
    ReadOnly(&'static str),
    #[error("cannot {0} in a parallel worker")]
    ParallelWorker(&'static str),
    #[error("cannot add another generator of a custom layout: this database has added {0}")]
    TooManyGenerators(usize),
    #[error("cannot generate an ID: the clock reads {clock}, before the layout's epoch of {epoch}")]
    ClockBeforeEpoch { clock: WallTime, epoch: WallTime },
    #[error("cannot generate an ID: the layout ended at {end}")]
    LayoutEnded { end: WallTime, time_bits: u8, tick_ms: u16 },
    #[error("cannot generate an ID: IDs have reached the layout's end, {end}, while the clock reads {clock}")]
    LayoutExhausted { clock: WallTime, end: WallTime },
    #[error("the clock has leapt forward by more than 30 days: it reads {clock}, not about {expected}")]
    ClockJumped { clock: WallTime, expected: WallTime },
    #[error("this server is a copy of another, and its node has not been confirmed")]
    UnconfirmedCopy,
    /// The operation, such as "confirm the node".
    #[error("must be superuser to {0}")]
    SuperuserRequired(&'static str),
    #[error("there is nothing to repair: new IDs are not ahead of the clock, which reads {clock}")]
    NothingToRepair { clock: WallTime },
    #[error("cannot return IDs to {clock}: this server has no record that the time is unused")]
    NoUnusedRange { clock: WallTime, mark: WallTime },
    #[error("cannot repair the clock: a server process did not respond in time")]
    RepairTimedOut,

    #[error("this database's mark, {mark}, is more than {max_drift} ahead of the clock, {clock}")]
    MarkTooFarAhead { mark: WallTime, clock: WallTime, max_drift: &'static str },
    #[error("mark file \"{path}\" is damaged: {cause}")]
    MarkFileDamaged { path: &'static str, cause: &'static str },
    #[error("could not {action} mark file \"{path}\": {cause}")]
    MarkFileAccess { path: &'static str, action: &'static str, cause: io::Error },
    #[error("sequence snowflake_mark is unlogged, so it would not survive a crash")]
    MarkUnlogged,
    #[error("pg_snowflake's {0} is missing from this database, or has been altered")]
    ObjectMissing(&'static str),
    #[error("pg_snowflake's library has changed, and the server needs a restart")]
    SharedMemoryVersion,
    #[error("there is no relation with OID {0}")]
    NoSuchRelation(u32),
    #[error("{} is not a table that you own", Error::quote(.0))]
    NotOwner(String),
    #[error("{0} cannot run inside a transaction block")]
    InTransactionBlock(&'static str),
    #[error("{} is not a sequence", Error::quote(.0))]
    NotASequence(String),
    #[error("the page of sequence {} is damaged", Error::quote(.0))]
    PageDamaged(String),
    #[error(
        "cannot use column {} of {} in foreign key {}: it is a snowflake_serial",
        Error::quote(column),
        Error::quote(table),
        Error::quote(constraint)
    )]
    SerialForeignKey { table: String, column: String, constraint: String },
    #[error("cannot drop extension pg_snowflake: that would delete data in {0}")]
    DropLosesData(String),

    #[error("cannot allocate tickets from sequence {}: {reason}", Error::quote(name))]
    UnsuitableSequence { name: String, reason: &'static str },
    #[error("permission denied for sequence {}", Error::quote(.0))]
    SequenceDenied(String),
    #[error(
        "sequence {} has {remaining} numbers left before its limit of {bound}, not {requested}",
        Error::quote(name)
    )]
    SequenceExhausted { name: String, bound: i64, remaining: u64, requested: u64 },

    #[error(
        "cannot expand the result of snowflake_ticket_range here: each column would come from another range"
    )]
    RangeSplit,

    #[error("time {at} follows the later time {previous}")]
    BackdateOrder { at: WallTime, previous: WallTime },
    #[error("the layout cannot change from one row to the next")]
    BackdateLayout,
    #[error("rel, col, datacenter and machine cannot change from one row to the next")]
    BackdateTarget,
    #[error("cannot backdate with datacenter {0}, machine {1}: snowflake_next can generate the same IDs")]
    BackdateLiveNode(i32, i32),
    #[error(
        "cannot backdate to {0}: the layout has only one node, so snowflake_next can generate the same ID"
    )]
    BackdateTooRecent(WallTime),
    #[error("cannot backdate to {0}: the ID would count as a legacy key, which has no time")]
    BackdateTooEarly(WallTime),
    #[error("cannot backdate into {0}: its legacy keys would count as older than the new IDs")]
    BackdateLegacyKeys(Box<ColumnName>),
    #[error("column {} of table {} does not exist", Error::quote(column), Error::quote(table))]
    NoSuchColumn { table: String, column: String },
    #[error("{0} is not a bigint")]
    NotBigint(Box<ColumnName>),
    #[error("{0} has no index")]
    NoIndex(Box<ColumnName>),
    #[error("permission denied to read every row of {0}")]
    ColumnDenied(Box<ColumnName>),

    #[error("invalid {format} ID {}: {cause}", Error::quote(text))]
    IdSyntax { format: &'static str, text: String, cause: String },
    #[error("UUID {0} does not contain an ID of this layout")]
    NotAnIdUuid(uuid::Uuid),
    #[error("a UUID cannot represent the time {0}")]
    TimeOutsideUuid(WallTime),
    #[error("there is no key named {}", Error::quote(.0))]
    NoSuchKey(String),
    #[error("key {} already exists{}", Error::quote(name), if *has_other_secret { " with a different secret" } else { "" })]
    KeyExists { name: String, has_other_secret: bool },
    #[error("name is too long: it has {0} bytes, and the limit is {max}", max = super::limits::MAX_NAME_LENGTH)]
    KeyNameTooLong(usize),
    #[error("secret must have 16 bytes, but it has {0}")]
    SecretLength(usize),
    /// The operation, such as "create a key".
    #[error("permission denied for table snowflake_keys: cannot {0}")]
    KeysDenied(&'static str),
    #[error("key name {} cannot be the prefix of a public ID", Error::quote(.0))]
    InvalidPrefix(String),
    #[error("could not read random bytes from the system")]
    NoRandomness,
}

impl Error {
    pub fn sqlstate(&self) -> &'static [u8; 5] {
        use Error::*;
        match self {
            OutOfRange { .. } | LayoutTooWide(_) | LayoutTooLong { .. } => b"22023",
            EpochNotMilliseconds { .. } | UnsuitableSequence { .. } => b"22023",
            BackdateOrder { .. } | BackdateLayout | NotAnIdUuid(_) => b"22023",
            LayoutMismatch { .. } | LayoutChange { .. } | LegacyKey { .. } | LegacyKeyAdded(_) => b"22023",
            ChildLayout { .. } | NodeInPool(..) => b"22023",
            Ddl(_) | RepairTimedOut => b"55P03",
            DeclarationMismatch(_) => b"42P13",
            NotCalendarCall => b"22023",
            OutOfMemory => b"53200",
            RangeSplit => b"0A000",
            Null(_) => b"22004",
            TimeOutsideLayout { .. } | TimeOutsideUuid(_) => b"22008",
            LayoutSyntax { .. } | IdSyntax { .. } => b"22P02",
            ClockBeforeEpoch { .. } | LayoutEnded { .. } => b"2200H",
            LayoutExhausted { .. } | SequenceExhausted { .. } => b"2200H",
            ParallelWorker(_) => b"25000",
            ReadOnly(_) => b"25006",
            InTransactionBlock(_) => b"2D000",
            SequenceDenied(_) | SuperuserRequired(_) | NotOwner(_) => b"42501",
            NoSuchKey(_) => b"42704",
            KeyExists { .. } => b"42710",
            KeyNameTooLong(_) => b"54000",
            SecretLength(_) | InvalidPrefix(_) => b"22023",
            KeysDenied(_) => b"42501",
            NotASequence(_) => b"42809",
            SerialForeignKey { .. } => b"42830",
            DropLosesData(_) => b"2BP01",
            BackdateTarget | BackdateLiveNode(..) | BackdateLegacyKeys(_) => b"22023",
            BackdateTooRecent(_) | BackdateTooEarly(_) => b"22008",
            NoSuchColumn { .. } => b"42703",
            NotBigint(_) => b"42804",
            NoIndex(_) => b"55000",
            ColumnDenied(_) => b"42501",
            NoSuchRelation(_) => b"42P01",
            TooManyGenerators(_) | LayoutTextTooLong(_) => b"54000",
            NodeSharedByCitus { .. } => b"55000",
            NoLease(error) => error.sqlstate(),
            MachineUnset | SettingRejected(_) | NoLastId | MarkTooFarAhead { .. } => b"55000",
            MarkUnlogged | ObjectMissing(_) | SharedMemoryVersion | UpdateRequired => b"55000",
            RegistryAndMachine | ClockJumped { .. } | UnconfirmedCopy => b"55000",
            NothingToRepair { .. } | NoUnusedRange { .. } => b"55000",
            NoRandomness => b"58000",
            MarkFileAccess { .. } => b"58030",
            MarkFileDamaged { .. } | PageDamaged(_) => b"XX001",
        }
    }

    pub fn detail(&self) -> Option<String> {
        use Error::*;
        let detail = match self {
            Ddl(error) => return error.detail(),
            UnconfirmedCopy => {
                "Its system identifier has changed, as under pg_createsubscriber. With the other server's \
                 node number, the two would generate the same IDs."
            }
            LegacyKey { .. } => {
                "A legacy key is a number from before the column was adopted. It encodes no time or node, and is \
                 known only to be older than the column's first ID."
            }
            NodeSharedByCitus { origin, .. } => &format!("{origin}, which Citus can copy to every worker."),
            SharedMemoryVersion => "The running server's shared memory has the layout of another version.",
            SerialForeignKey { .. } => {
                "The type's default would fill the column with new IDs that refer to no row."
            }
            _ => return None,
        };
        Some(detail.into())
    }

    pub fn hint(&self) -> Option<String> {
        use Error::*;
        let hint: &str = match self {
            Ddl(error) => return error.hint(),
            InTransactionBlock(_) => "It commits by itself. Turn autocommit on, and send the CALL alone.",
            LayoutSyntax { presets, .. } => &format!(
                "Specify JSON such as {{\"epoch\": \"2025-01-01T00:00:00Z\", \"tick_ms\": 10}}, or one of: {presets}."
            ),
            LayoutEnded { end, time_bits, tick_ms } => &format!(
                "Its {time_bits} time bits of {tick_ms} ms were exhausted at {end}. \
                     Use a layout with more time bits, a longer tick or a later epoch."
            ),
            LayoutMismatch { column, column_layout, .. } => &format!(
                "Pass the column's layout as the last argument, as in snowflake_time({}, '{column_layout}').",
                column.identifier
            ),
            LegacyKey { column, max_key, layout } => {
                let id = &column.identifier;
                let layout = layout.as_ref().map(|layout| format!(", '{layout}'")).unwrap_or_default();
                let bound = format!("snowflake_min(<time>{layout})");
                &format!(
                    "Compare the key itself. For the rows before a time, write {id} < {bound} to include the \
                     legacy keys, or {id} > {max_key} AND {id} < {bound} to exclude them. For the rows from a \
                     time on, {id} >= {bound} excludes them."
                )
            }
            LayoutChange { .. } => {
                "Keep the layout, or use a new column. Only if the old default named the wrong layout, drop it in \
                 one ALTER TABLE and set the new one in another."
            }
            ChildLayout { .. } => "A query on the parent decodes the rows of all its children in one layout.",
            LegacyKeyAdded(_) => "Execute the statement again, which plans it again.",
            UpdateRequired | DeclarationMismatch(_) => "Run ALTER EXTENSION pg_snowflake UPDATE.",
            MachineUnset => {
                "Without a superuser, name the node in the call: snowflake_next(datacenter, machine), or \
                 snowflake_batch(count, datacenter, machine). Or give each server, and each copy of one, a number \
                 of its own in place of this 1, and as a superuser run these one at a time: \
                 LOAD 'pg_snowflake'; ALTER SYSTEM SET pg_snowflake.machine = 1; SELECT pg_reload_conf();"
            }
            EpochNotMilliseconds { .. } => {
                "Unix seconds, a year or a date without hyphens cannot be told from milliseconds. \
                 Write the epoch as a time with a zone, such as \"2025-01-01T00:00:00Z\"."
            }
            LayoutTooWide(_) => {
                "Omitted fields keep their default widths: time_bits 41, datacenter_bits 5, machine_bits 5, \
                 sequence_bits 12."
            }
            SettingRejected(_) => "Correct it, or remove it from the connection's options, and reconnect.",
            RegistryAndMachine => "Remove one of them. A server's node is either leased or configured.",
            NoLease(error) => error.hint(),
            NodeInPool(..) => "Omit the node from the call, or pass one that is in no pool.",
            NodeSharedByCitus { .. } => {
                "Omit the node from the call, and remove it from ALTER DATABASE, ALTER ROLE and SET. Give each \
                 server its own pg_snowflake.machine in its configuration file, or set pg_snowflake.registry."
            }
            ReadOnly(_) => "Use a read-write transaction on the primary.",
            ParallelWorker(_) => "Mark the calling function PARALLEL RESTRICTED.",
            TooManyGenerators(_) => {
                "Presets have no such limit. pgsnowflake.snowflake_status lists the generators in use, and a \
                 restart of the server frees them."
            }
            ClockBeforeEpoch { .. } => "Correct the server's clock, or use a layout with an earlier epoch.",
            LayoutExhausted { .. } => {
                "Use a layout that ends later. If the clock once jumped forward, correct it, and as a superuser \
                 run: SELECT snowflake_repair_clock();"
            }
            ClockJumped { .. } => {
                "Correct the server's clock. If it is right, restart the server, or generate one ID as a superuser \
                 after: SET pg_snowflake.accept_future_mark = on;"
            }
            UnconfirmedCopy => {
                "Assign this server its own pg_snowflake.machine, unless it leases one, and change any default that \
                 names a node. Then, as a superuser in a database whose extension is up to date, run: \
                 SELECT snowflake_confirm_node();"
            }
            MarkTooFarAhead { .. } => {
                "Correct the server's clock if it is wrong, or wait until it reaches the high-water mark. To continue \
                 from the mark in every database of this server, generate one ID as a superuser after: \
                 SET pg_snowflake.accept_future_mark = on;"
            }
            RepairTimedOut => {
                "Nothing has changed. Look in pg_stat_activity for an active statement that waits for ClientRead or \
                 ClientWrite, such as an idle COPY, and call again once it has ended."
            }
            NothingToRepair { .. } => "If the server's clock is still ahead, correct it first.",
            NoUnusedRange { mark, .. } => &format!(
                "Correct the server's clock if it is behind. Otherwise it catches up with the IDs at {mark}. To \
                 return earlier, switch to another node as the manual's operations page describes."
            ),
            MarkFileDamaged { .. } => {
                "Make sure that the clock is right and has passed the last ID, then remove the file from the \
                 data directory."
            }
            MarkFileAccess { .. } => "Check the data directory's permissions and free space.",
            MarkUnlogged => "Run ALTER SEQUENCE pgsnowflake.snowflake_mark SET LOGGED as a superuser.",
            PageDamaged(_) => "Fail over to a standby, or restore the database from a backup.",
            SharedMemoryVersion => "Restart the server.",
            SerialForeignKey { .. } => "Declare the referencing column as bigint.",
            DropLosesData(_) => {
                "To keep the data, first call snowflake_revert for a key, or use ALTER COLUMN with TYPE bigint for a \
                 snowflake_serial, TYPE text for a snowflake_layout, or DROP EXPRESSION for a generated column. A \
                 partition key or a materialized view cannot be altered, so copy its rows to a new table. To discard \
                 the data, first drop the column or the table."
            }
            NoIndex(_) => {
                "snowflake_backdate needs a B-tree index that starts with the column, such as a primary key."
            }
            ColumnDenied(_) => {
                "snowflake_backdate needs SELECT on the column. If row-level security applies, call it as the table's owner."
            }
            UnsuitableSequence { .. } => "Use a permanent sequence with NO CYCLE, or nextval.",
            SequenceDenied(_) => "Its owner can GRANT USAGE on it.",
            RangeSplit => "Call it once: SELECT (r).* FROM (SELECT snowflake_ticket_range(...) AS r) AS t",
            BackdateLiveNode(..) => "Pass a node that no server, lease pool or column default uses.",
            BackdateTooRecent(_) => "In this layout, the time must be more than a day ago.",
            BackdateTooEarly(_) => "Use a layout whose epoch is at least 25 days before the oldest row.",
            BackdateLegacyKeys(_) => {
                "Backdate into a new column or table, or first replace every legacy key in one UPDATE that calls \
                 snowflake_backdate without rel and col."
            }
            BackdateOrder { .. } => "Order the window by the time: OVER (ORDER BY at).",
            NotAnIdUuid(_) => "Pass the layout that snowflake_to_uuid was given.",
            NoSuchKey(_) => "Names are case-sensitive. snowflake_create_key creates a key.",
            KeyExists { .. } => {
                "A key is never replaced, since IDs encrypted with it could not be decrypted. Choose another name."
            }
            SecretLength(_) => "Pass 32 hexadecimal digits as decode('...', 'hex').",
            KeysDenied(_) => {
                "Reading, creating and dropping keys need SELECT, INSERT and DELETE on pgsnowflake.snowflake_keys, \
                 and a role to which no row-level security on it applies."
            }
            InvalidPrefix(_) => "Use a key whose name has only ASCII letters, digits and underscores.",
            _ => return None,
        };
        Some(hint.into())
    }

    /// Returns `value` as unsigned, if it is in `min..=max`.
    #[inline(always)]
    pub fn check_range(name: &'static str, value: i64, min: i64, max: i64) -> Result<u64> {
        let is_valid = (min..=max).contains(&value);
        if is_valid { Ok(value as u64) } else { Err(Self::OutOfRange { name, value, min, max }) }
    }

    /// Quotes a user's text for a message, and truncates it to 64 characters.
    pub fn quote(text: &str) -> String {
        let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
        let mut characters = text.chars();
        let prefix: String = characters.by_ref().take(64).map(escape).collect();
        format!("\"{prefix}\"{}", if characters.next().is_some() { "..." } else { "" })
    }
}

fn describe_range(min: i64, max: i64) -> String {
    if min == max { format!("{min} in this layout") } else { format!("from {min} to {max}") }
}
