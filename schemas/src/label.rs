//! How replies name a function, alone, with its weights, or as a frame of a stack.

use serde::{Deserialize, Serialize};

use crate::filter::FunctionName;
use crate::named::named_enums;

named_enums! {
    CodeKind {
        User = "user" "Your code",
        System = "system" "System library",
        Python = "python" "Python",
        Jit = "jit" "JIT code",
        Kernel = "kernel" "Kernel",
        Unknown = "unknown" "Unknown",
    }
}

impl CodeKind {
    /// Whether it is the program's, and not the system's.
    pub fn is_own(self) -> bool {
        matches!(self, CodeKind::User | CodeKind::Python | CodeKind::Jit)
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
}

impl Label {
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
