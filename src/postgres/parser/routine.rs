//! A function's body, reduced to what moves values: its variables, and its expressions in the order of the source.

use pgrx::pg_sys::RawParseMode;

use super::types::Type;

/// A variable is identified by its index in `variables`, which starts with the parameters.
#[derive(Default)]
pub struct Routine {
    pub variables: Vec<Variable>,
    pub names: Vec<Name>,
    pub steps: Vec<Step>,
    /// Whether a variable hides a column of the same name. Otherwise the column hides the variable.
    pub prefers_variables: bool,
}

pub enum Variable {
    /// One of a pseudo-type takes the type of each value that it is assigned.
    Declared {
        name: String,
        data_type: Type,
    },
    /// The variables that an `INTO` clause lists.
    List(Vec<usize>),
    Field {
        record: usize,
        name: String,
    },
}

/// An entry of a linked list that leads from the innermost declaration to the outermost.
pub struct Name {
    pub text: String,
    /// `None` for the label of a block, which follows that block's variables.
    pub variable: Option<usize>,
    pub next: Option<usize>,
}

pub struct Sql {
    pub text: String,
    pub mode: RawParseMode::Type,
    /// The index of the innermost name that is visible.
    pub scope: Option<usize>,
}

pub enum Source {
    Static(Sql),
    /// The expressions for the text of a statement, and for its parameters.
    Dynamic(Sql, Vec<Sql>),
    Variable(usize),
}

#[derive(Clone, Copy)]
pub enum Target {
    None,
    Variable(usize),
    Result,
}

pub struct Step {
    /// 0 if the routine has only this step.
    pub line: i32,
    /// Whether a call can finish without running it, or despite its error.
    pub is_conditional: bool,
    pub source: Source,
    /// Whether the value is a whole row of the query, and not its first column.
    pub is_row: bool,
    pub target: Target,
}

impl Sql {
    pub fn from_statements(text: String, scope: Option<usize>) -> Self {
        Self { text, mode: RawParseMode::RAW_PARSE_DEFAULT, scope }
    }
}

impl Routine {
    /// Declares a name, and returns the scope in which it is visible.
    pub fn add_name(&mut self, text: String, variable: Option<usize>, next: Option<usize>) -> Option<usize> {
        self.names.push(Name { text, variable, next });
        Some(self.names.len() - 1)
    }

    /// Lists the variables that a dotted name can start with, the innermost first, each with the rest of the name.
    pub fn list_matching_variables<'name>(
        &self,
        scope: Option<usize>,
        parts: &'name [String],
    ) -> Vec<(usize, &'name [String])> {
        let (mut matches, mut in_block) = (Vec::new(), None);
        let get_name = |index: Option<usize>| index.map(|index| &self.names[index]);
        for name in std::iter::successors(get_name(scope), |name| get_name(name.next)) {
            let is_part = |index: usize| parts.get(index) == Some(&name.text);
            if let Some(variable) = name.variable {
                matches.extend(is_part(0).then(|| (variable, &parts[1..])));
                in_block = in_block.or(is_part(1).then_some(variable));
            } else if let Some(variable) = in_block.take().filter(|_| is_part(0)) {
                matches.push((variable, &parts[2..]));
            }
        }
        matches
    }
}
