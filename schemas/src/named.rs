//! The `named_enums!` macro.

/// Declares an enum whose variants each have a name, for URLs and flags, and a label, for people.
/// The first variant is the default.
macro_rules! named_enums {
    ($($(#[$doc:meta])* $name:ident { $first:ident = $first_text:literal $first_label:literal, $($variant:ident = $text:literal $label:literal,)* })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            #[default]
            #[serde(rename = $first_text)]
            $first,
            $(#[serde(rename = $text)] $variant,)*
        }

        impl $name {
            pub const ALL: &[$name] = &[$name::$first, $($name::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $name::$first => $first_text, $($name::$variant => $text),* }
            }

            pub fn label(self) -> &'static str {
                match self { $name::$first => $first_label, $($name::$variant => $label),* }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<$name, String> {
                Self::ALL.iter().copied().find(|known| known.name() == text).ok_or_else(|| {
                    let names: Vec<_> = Self::ALL.iter().map(|known| known.name()).collect();
                    format!("`{text}` is not one of {}", names.join(", "))
                })
            }
        }
    )+};
}
pub(crate) use named_enums;
