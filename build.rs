//! Generates the install script, and defines the `cfg` options `before_pg16` to `before_pg19`.

use std::error::Error;
use std::process::Command;
use std::{env, fs};

const GENERATOR: &str = "scripts/generate-sql.sh";

/// Code tests for "before N", so that a later version of PostgreSQL gets the code of the latest one.
fn define_version_options() {
    for version in 16..=19 {
        println!("cargo::rustc-check-cfg=cfg(before_pg{version})");
        if (15..version).any(|earlier| env::var_os(format!("CARGO_FEATURE_PG{earlier}")).is_some()) {
            println!("cargo::rustc-cfg=before_pg{version}");
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    define_version_options();
    for input in ["sql", "src/model/limits.rs", "scripts/sql-constants.sh", GENERATOR] {
        println!("cargo::rerun-if-changed={input}");
    }
    let output = Command::new(GENERATOR).output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    let script = String::from_utf8(output.stdout)?;
    let source = format!("pgrx::extension_sql!({script:?}, name = \"install\", bootstrap);");
    Ok(fs::write(env::var("OUT_DIR")? + "/install_script.rs", source)?)
}
