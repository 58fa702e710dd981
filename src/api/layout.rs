//! The type `snowflake_layout`. Its binary wire format is its text, so both pass the same checks.

use std::ffi::CString;

use crate::model::layout::Layout;
use crate::model::layout::text::PRESETS;
use crate::model::time::WallTime;
use crate::postgres::call::datum::{CText, ReceiveBuffer};
use crate::postgres::call::row::Rows;
use crate::postgres::call::sql_function;

sql_function! {
    fn snowflake_layout_in(text: CText) -> Layout {
        text.0.decode_prefix().parse()
    }

    fn snowflake_layout_out(layout: Layout) -> CString {
        Ok(CString::new(layout.to_string()).expect("names and JSON have no zero byte"))
    }

    fn snowflake_layout_recv(message: ReceiveBuffer) -> Layout {
        message.0.decode_prefix().parse()
    }

    fn snowflake_layout_send(layout: Layout) -> String {
        Ok(layout.to_string())
    }

    fn snowflake_layout_eq(left: Layout, right: Layout) -> bool {
        Ok(left == right)
    }

    fn snowflake_layout_end(layout: Layout) -> WallTime {
        Ok(layout.end())
    }

    fn snowflake_named_layouts() -> Rows<(String, Layout)> {
        Ok(Rows(PRESETS.map(|(name, layout)| (name.into(), layout)).into()))
    }
}
