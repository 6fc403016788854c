//! A value for each of the two sides of a comparison.

use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Base,
    New,
}

impl Side {
    pub const BOTH: [Side; 2] = [Side::Base, Side::New];

    pub fn other(self) -> Side {
        match self {
            Side::Base => Side::New,
            Side::New => Side::Base,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PerSide<T> {
    pub base: T,
    pub new: T,
}

impl<T> PerSide<T> {
    pub fn from_fn(mut value_of: impl FnMut(Side) -> T) -> PerSide<T> {
        PerSide { base: value_of(Side::Base), new: value_of(Side::New) }
    }

    pub fn map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> U) -> PerSide<U> {
        PerSide { base: convert(&self.base), new: convert(&self.new) }
    }

    /// The base, then the new.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        [&self.base, &self.new].into_iter()
    }
}

impl<T> From<PerSide<T>> for [T; 2] {
    fn from(PerSide { base, new }: PerSide<T>) -> [T; 2] {
        [base, new]
    }
}

impl<T> Index<Side> for PerSide<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        match side {
            Side::Base => &self.base,
            Side::New => &self.new,
        }
    }
}

impl<T> IndexMut<Side> for PerSide<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        match side {
            Side::Base => &mut self.base,
            Side::New => &mut self.new,
        }
    }
}
