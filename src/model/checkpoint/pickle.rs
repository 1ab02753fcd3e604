//! Reads a Python pickle as plain data. Where Python would import or call something, we only note its name.
//!
//! Containers live in one list and refer to each other by index, so sharing and cycles cost nothing, and nothing here
//! recurses. The opcodes are those that Python writes in protocols 2 to 5; its `pickletools` module describes them.

use std::collections::HashMap;

use crate::{Error, Result};

/// The largest YOLO11 with its optimizer takes about a tenth of this.
const MAX_OPCODES: usize = 2_000_000;
/// Of a class or function.
const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Copy)]
enum Value<'a> {
    None,
    /// Booleans too.
    Number(f64),
    Text(&'a str),
    /// Bytes, a huge integer or broken text, none of which a model needs.
    Unread,
    Node(usize),
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    /// A tuple, list or set.
    Sequence,
    Dictionary,
    Name {
        module: &'a str,
        name: &'a str,
    },
    /// What calling a function or class would give.
    Call {
        callee: Value<'a>,
        arguments: Value<'a>,
    },
    /// A reference to something outside the pickle.
    Persistent(Value<'a>),
}

struct Node<'a> {
    kind: Kind<'a>,
    /// Elements, or keys and values in turn.
    items: Vec<Value<'a>>,
    /// An object's attributes.
    state: Value<'a>,
}

pub struct Pickle<'a> {
    nodes: Vec<Node<'a>>,
    root: Value<'a>,
}

impl<'a> Pickle<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        for _ in 0..MAX_OPCODES {
            let at = bytes.len() - machine.rest.len();
            let damaged = || Error::Weights(format!("the checkpoint's pickle is damaged or cut off at byte {at}"));
            match machine.take().ok_or_else(damaged)? {
                [b'.'] => return Ok(Self { root: machine.stack.pop().ok_or_else(damaged)?, nodes: machine.nodes }),
                [opcode] => machine.step(opcode).ok_or_else(damaged)?,
            }
        }
        Err(Error::Weights(format!("a checkpoint's pickle may have {MAX_OPCODES} opcodes at most")))
    }

    pub fn root(&self) -> Object<'_> {
        Object { nodes: &self.nodes, value: self.root }
    }
}

/// Each method gives `None` when the pickle is malformed.
#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    stack: Vec<Value<'a>>,
    marks: Vec<usize>,
    memo: HashMap<usize, Value<'a>>,
    nodes: Vec<Node<'a>>,
}

impl<'a> Machine<'a> {
    fn step(&mut self, opcode: u8) -> Option<()> {
        let value = match opcode {
            b'N' => Value::None,
            0x88 => Value::Number(1.0),
            0x89 => Value::Number(0.0),
            b'K' => Value::Number(self.unsigned(1)? as f64),
            b'M' => Value::Number(self.unsigned(2)? as f64),
            b'J' => Value::Number(i32::from_le_bytes(self.take()?).into()),
            b'G' => Value::Number(f64::from_be_bytes(self.take()?)),
            0x8c => self.text(1)?,
            b'X' => self.text(4)?,
            0x8d => self.text(8)?,
            b'C' | 0x8a => self.counted(1).map(|_| Value::Unread)?,
            b'B' | 0x8b => self.counted(4).map(|_| Value::Unread)?,
            0x8e | 0x96 => self.counted(8).map(|_| Value::Unread)?,

            b')' | b']' | 0x8f => self.node(Kind::Sequence, Vec::new()),
            b'}' => self.node(Kind::Dictionary, Vec::new()),
            // Tuples of one to three, then a tuple or frozen set of any length.
            0x85..=0x87 => self.pop(usize::from(opcode - 0x84)).map(|items| self.node(Kind::Sequence, items))?,
            b't' | 0x91 => self.pop_to_mark().map(|items| self.node(Kind::Sequence, items))?,

            b'c' => self.line().zip(self.line()).and_then(|(module, name)| self.name(module, name))?,
            0x93 => match self.pop(2)?[..] {
                [Value::Text(module), Value::Text(name)] => self.name(module, name)?,
                _ => return None,
            },
            // REDUCE, NEWOBJ, and NEWOBJ_EX with its keywords.
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop(if opcode == 0x92 { 3 } else { 2 })?;
                self.node(Kind::Call { callee: parts[0], arguments: parts[1] }, Vec::new())
            }
            b'Q' => self.stack.pop().map(|id| self.node(Kind::Persistent(id), Vec::new()))?,

            b'h' => self.unsigned(1).and_then(|key| self.memo.get(&key).copied())?,
            b'j' => self.unsigned(4).and_then(|key| self.memo.get(&key).copied())?,
            _ => return self.step_without_result(opcode),
        };
        self.stack.push(value);
        Some(())
    }

    fn step_without_result(&mut self, opcode: u8) -> Option<()> {
        match opcode {
            // The protocol's number and a frame's length change nothing.
            0x80 => _ = self.unsigned(1)?,
            0x95 => _ = self.unsigned(8)?,
            b'(' => self.marks.push(self.stack.len()),
            b'0' => _ = self.stack.pop()?,
            b'1' => _ = self.pop_to_mark()?,
            b'q' => self.unsigned(1).and_then(|key| self.remember(key))?,
            b'r' => self.unsigned(4).and_then(|key| self.remember(key))?,
            0x94 => self.remember(self.memo.len())?,
            // One element, one key with its value, and any number of either.
            b'a' => self.pop(1).and_then(|items| self.extend(items))?,
            b's' => self.pop(2).and_then(|items| self.extend(items))?,
            b'e' | b'u' | 0x90 => self.pop_to_mark().and_then(|items| self.extend(items))?,
            b'b' => {
                let state = self.stack.pop()?;
                self.top()?.state = state;
            }
            _ => return None,
        }
        Some(())
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }

    fn unsigned(&mut self, width: usize) -> Option<usize> {
        let number = self.rest.split_off(..width)?.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
        number.try_into().ok()
    }

    /// Bytes that follow their count.
    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let count = self.unsigned(width)?;
        self.rest.split_off(..count)
    }

    fn text(&mut self, width: usize) -> Option<Value<'a>> {
        Some(str::from_utf8(self.counted(width)?).map_or(Value::Unread, Value::Text))
    }

    fn line(&mut self) -> Option<&'a str> {
        let length = self.rest.iter().position(|&byte| byte == b'\n')?;
        str::from_utf8(&self.rest.split_off(..=length)?[..length]).ok()
    }

    fn pop(&mut self, count: usize) -> Option<Vec<Value<'a>>> {
        Some(self.stack.drain(self.stack.len().checked_sub(count)?..).collect())
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Value<'a>>> {
        let mark = self.marks.pop()?;
        self.pop(self.stack.len().checked_sub(mark)?)
    }

    fn remember(&mut self, key: usize) -> Option<()> {
        self.memo.insert(key, *self.stack.last()?);
        Some(())
    }

    fn node(&mut self, kind: Kind<'a>, items: Vec<Value<'a>>) -> Value<'a> {
        self.nodes.push(Node { kind, items, state: Value::None });
        Value::Node(self.nodes.len() - 1)
    }

    fn name(&mut self, module: &'a str, name: &'a str) -> Option<Value<'a>> {
        (module.len() + name.len() <= MAX_NAME_BYTES).then(|| self.node(Kind::Name { module, name }, Vec::new()))
    }

    fn top(&mut self) -> Option<&mut Node<'a>> {
        let &Value::Node(index) = self.stack.last()? else { return None };
        Some(&mut self.nodes[index])
    }

    fn extend(&mut self, items: Vec<Value<'a>>) -> Option<()> {
        self.top().map(|node| node.items.extend(items))
    }
}

/// Any value in a pickle. Asking it for what it is not gives nothing.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    nodes: &'a [Node<'a>],
    value: Value<'a>,
}

impl<'a> Object<'a> {
    pub fn text(self) -> Option<&'a str> {
        if let Value::Text(text) = self.value { Some(text) } else { None }
    }

    pub fn number(self) -> Option<f64> {
        if let Value::Number(number) = self.value { Some(number) } else { None }
    }

    /// A whole number from 0 to `u32::MAX`.
    pub fn count(self) -> Option<usize> {
        self.number().filter(|&number| f64::from(number as u32) == number).map(|number| number as usize)
    }

    /// The module and name of a class or function.
    pub fn name(self) -> Option<(&'a str, &'a str)> {
        if let Kind::Name { module, name } = self.node()?.kind { Some((module, name)) } else { None }
    }

    /// The name of the class or function that would make this object.
    pub fn class(self) -> Option<(&'a str, &'a str)> {
        if let Kind::Call { callee, .. } = self.node()?.kind { self.with(callee).name() } else { None }
    }

    pub fn arguments(self) -> Option<Self> {
        if let Kind::Call { arguments, .. } = self.node()?.kind { Some(self.with(arguments)) } else { None }
    }

    pub fn persistent_id(self) -> Option<Self> {
        if let Kind::Persistent(id) = self.node()?.kind { Some(self.with(id)) } else { None }
    }

    /// A tuple or list of at most `most` elements.
    pub fn elements(self, most: usize) -> Option<Vec<Self>> {
        let node = self.node().filter(|node| matches!(node.kind, Kind::Sequence) && node.items.len() <= most)?;
        Some(node.items.iter().map(|&item| self.with(item)).collect())
    }

    /// A dictionary's keys and values, or an object's attributes.
    pub fn entries(self) -> impl DoubleEndedIterator<Item = (Self, Self)> + ExactSizeIterator {
        let is_dictionary = |node: &&Node| matches!(node.kind, Kind::Dictionary);
        let holder = match self.node() {
            Some(node) if is_dictionary(&node) || self.class() == Some(("collections", "OrderedDict")) => Some(node),
            node => node.and_then(|node| self.with(node.state).node()).filter(is_dictionary),
        };
        let pairs = holder.map_or(&[][..], |node| &node.items).chunks_exact(2);
        pairs.map(move |pair| (self.with(pair[0]), self.with(pair[1])))
    }

    /// One of the [`entries`](Self::entries), unless it is Python's `None`. Takes time in proportion to their number.
    pub fn get(self, key: &str) -> Option<Self> {
        self.entries().rfind(|(found, _)| found.text() == Some(key))?.1.present()
    }

    /// Itself, unless it is Python's `None`.
    pub fn present(self) -> Option<Self> {
        (!matches!(self.value, Value::None)).then_some(self)
    }

    fn node(self) -> Option<&'a Node<'a>> {
        if let Value::Node(index) = self.value { Some(&self.nodes[index]) } else { None }
    }

    fn with(self, value: Value<'a>) -> Self {
        Self { value, ..self }
    }
}
