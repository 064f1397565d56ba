//! Tables indexed by typed ids, so that a stream's id cannot be used as a thread's.

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::format::Text;

/// A row of a `Table<T>`. `Option<Id<T>>` is four bytes too.
pub struct Id<T>(NonZeroU32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    pub fn new(index: usize) -> Self {
        let number = u32::try_from(index + 1).ok().and_then(NonZeroU32::new);
        Id(number.expect("a table holds fewer than 2^32 rows"), PhantomData)
    }

    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

// Deriving these would ask the same of `T`.
impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for Id<T> {}
impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}
impl<T> Eq for Id<T> {}
impl<T> PartialOrd for Id<T> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}
impl<T> Ord for Id<T> {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.cmp(&other.0)
    }
}
impl<T> Hash for Id<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}
impl<T> std::fmt::Debug for Id<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "#{}", self.index())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table<T>(pub(crate) Vec<T>);

impl<T> Table<T> {
    pub(crate) fn push(&mut self, row: T) -> Id<T> {
        self.0.push(row);
        Id::new(self.0.len() - 1)
    }

    pub fn as_slice(&self) -> &[T] {
        &self.0
    }

    pub fn with_ids(&self) -> impl DoubleEndedIterator<Item = (Id<T>, &T)> + Clone {
        self.0.iter().enumerate().map(|(index, row)| (Id::new(index), row))
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Table(Vec::new())
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Table<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> Index<Id<T>> for Table<T> {
    type Output = T;
    fn index(&self, id: Id<T>) -> &T {
        &self.0[id.index()]
    }
}

impl<T> IndexMut<Id<T>> for Table<T> {
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        &mut self.0[id.index()]
    }
}

/// A trace's strings, each stored once.
#[derive(Clone, Debug)]
pub struct Texts {
    texts: Vec<Arc<str>>,
    indexes: FxHashMap<Arc<str>, Text>,
}

impl Default for Texts {
    fn default() -> Self {
        let mut texts = Texts { texts: Vec::new(), indexes: FxHashMap::default() };
        texts.intern("");
        texts
    }
}

impl Texts {
    pub(crate) fn intern(&mut self, text: &str) -> Text {
        self.find(text).unwrap_or_else(|| {
            let (index, text) = (Text(self.texts.len() as u32), Arc::<str>::from(text));
            self.texts.push(text.clone());
            self.indexes.insert(text, index);
            index
        })
    }

    /// `None` for the empty string, which stands for "not recorded".
    pub fn get(&self, text: Text) -> Option<&str> {
        (!text.is_empty()).then(|| &self[text])
    }

    pub fn count(&self) -> usize {
        self.texts.len()
    }

    pub fn find(&self, text: &str) -> Option<Text> {
        self.indexes.get(text).copied()
    }
}

impl Index<Text> for Texts {
    type Output = str;
    fn index(&self, text: Text) -> &str {
        &self.texts[text.0 as usize]
    }
}
