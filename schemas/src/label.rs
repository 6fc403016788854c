//! How replies name a function, alone, with its weights, or as a frame of a stack.

use serde::{Deserialize, Serialize};

use crate::filter::FunctionName;
use crate::named::named_enums;

named_enums! {
    /// Whose code a function is.
    CodeKind {
        User = "user" "Your code",
        ThirdParty = "third-party" "Third party",
        System = "system" "Runtime and system",
        Kernel = "kernel" "Kernel",
        Unknown = "unknown" "Unknown",
    }

    /// How a function is run.
    Execution {
        Native = "native" "Native code",
        Python = "python" "Python",
        Jit = "jit" "JIT code",
    }
}

impl CodeKind {
    /// A package's row is a group's, so it has its kind in words, where a function's has its module.
    pub fn of_package_row(row: &Label) -> CodeKind {
        CodeKind::ALL.iter().copied().find(|kind| kind.label() == row.module).unwrap_or(CodeKind::Unknown)
    }
}

/// What a row or box stands for: a function, or a group such as a thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Label {
    /// It ends with `variant`.
    pub name: String,
    /// What tells a function from others of its name, such as `(double)` or `(shop/views.py)`. None if there are none.
    pub variant: Option<String>,
    pub module: String,
    pub file: Option<String>,
    /// None for a group.
    pub kind: Option<CodeKind>,
    /// The library, crate, namespace or folder that the function belongs to, such as `django` or `libpq`.
    pub package: String,
    pub execution: Execution,
}

impl Label {
    /// Whether it is a function of the user's own code.
    pub fn is_own(&self) -> bool {
        self.kind == Some(CodeKind::User)
    }

    pub fn is_python(&self) -> bool {
        self.execution == Execution::Python
    }

    /// The name without its variant.
    pub fn plain_name(&self) -> &str {
        let plain = self.variant.as_ref().and_then(|variant| self.name.strip_suffix(variant.as_str()));
        plain.map_or(&self.name, str::trim_end)
    }

    pub fn function(&self) -> Option<FunctionName> {
        self.kind.map(|_| FunctionName { module: self.module.clone(), name: self.name.clone() })
    }
}

/// A function with its self weight, `own`, and its total.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hotspot {
    pub label: Label,
    pub own: i64,
    pub total: i64,
}

/// A whole stack, innermost frame first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallStack {
    pub frames: Vec<Label>,
    /// Outer frames that were left out for length.
    pub more_frames: u32,
    pub weight: i64,
}
