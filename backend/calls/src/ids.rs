//! The ids of stacks, functions and call-tree nodes, and the macro that declares an id type.

/// Declares types that each wrap a `u32` position in one table. An id indexes any slice or `Vec` that is by that table.
#[macro_export]
macro_rules! id_types {
    ($($(#[$attribute:meta])* pub struct $name:ident;)+) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        impl $name {
            #[inline(always)]
            pub const fn from_index(index: usize) -> $name {
                $name(index as u32)
            }

            #[inline(always)]
            pub const fn index(self) -> usize {
                self.0 as usize
            }

            /// The ids of a table of `count` rows, in order.
            #[inline]
            pub fn all(count: usize) -> impl DoubleEndedIterator<Item = $name> + Clone {
                (0..count as u32).map($name)
            }
        }

        impl From<$name> for u32 {
            #[inline(always)]
            fn from(id: $name) -> u32 {
                id.0
            }
        }

        $crate::id_types!(@index $name, [T]);
        $crate::id_types!(@index $name, Vec<T>);
    )+};
    (@index $name:ident, $list:ty) => {
        impl<T> std::ops::Index<$name> for $list {
            type Output = T;

            #[inline(always)]
            fn index(&self, id: $name) -> &T {
                &self[id.index()]
            }
        }

        impl<T> std::ops::IndexMut<$name> for $list {
            #[inline(always)]
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.index()]
            }
        }
    };
}

id_types! {
    /// A stack that a call tree was built from. In a run, it is a row of the stacks table.
    pub struct StackId;

    /// An entry of a `Functions`.
    pub struct FunctionId;

    /// A node of one call tree. The tree of another shape numbers its nodes anew.
    pub struct NodeId;
}
