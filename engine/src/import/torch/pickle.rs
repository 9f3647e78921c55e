//! Reads a pickle's plain data. The opcodes that import or call anything are refused.
//!
//! A snapshot refers to each frame thousands of times, so containers are shared by number and
//! never copied: memory stays in proportion to the file.

use anyhow::{Context, Result, bail};

const DAMAGED: &str = "this pickle is damaged; copy it again";
const PROTOCOL: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    /// `None`, a float or a missing field.
    Other,
    Integer(i64),
    Text(usize),
    /// Also a tuple or a set.
    List(usize),
    Dict(usize),
}

#[derive(Default)]
pub struct Pickle<'a> {
    texts: Vec<&'a [u8]>,
    /// A dict's keys and values alternate.
    containers: Vec<Vec<Value>>,
}

pub fn is_pickle(head: &[u8]) -> bool {
    matches!(head, [PROTOCOL, 2..=5, ..])
}

impl<'a> Pickle<'a> {
    /// Also gives the outermost value.
    pub fn parse(bytes: &'a [u8]) -> Result<(Self, Value)> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        while machine.step()? {}
        let root = machine.pop()?;
        Ok((machine.pickle, root))
    }

    pub fn field(&self, dict: Value, key: &str) -> Value {
        let pair = self.pairs(dict).iter().find(|[name, _]| self.text(*name) == key.as_bytes());
        pair.map_or(Value::Other, |pair| pair[1])
    }

    pub fn pairs(&self, dict: Value) -> &[[Value; 2]] {
        if let Value::Dict(id) = dict { self.containers[id].as_chunks().0 } else { &[] }
    }

    pub fn items(&self, list: Value) -> &[Value] {
        if let Value::List(id) = list { &self.containers[id] } else { &[] }
    }

    pub fn text(&self, value: Value) -> &'a [u8] {
        if let Value::Text(id) = value { self.texts[id] } else { &[] }
    }

    /// `None` unless the field holds a whole number from 0 up.
    pub fn number(&self, dict: Value, key: &str) -> Option<u64> {
        if let Value::Integer(number) = self.field(dict, key) {
            number.try_into().ok()
        } else {
            None
        }
    }
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    pickle: Pickle<'a>,
    stack: Vec<Value>,
    marks: Vec<usize>,
    memo: memhook_common::FastMap<usize, Value>,
}

impl<'a> Machine<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).context(
            "this pickle ends too early, so it was cut; copy it again, or let the dump finish",
        )
    }

    fn unsigned(&mut self, width: usize) -> Result<usize> {
        Ok(self.take(width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        let length = self.unsigned(width)?;
        self.take(length)
    }

    fn text(&mut self, width: usize) -> Result<Value> {
        let text = self.counted(width)?;
        self.pickle.texts.push(text);
        Ok(Value::Text(self.pickle.texts.len() - 1))
    }

    fn container(&mut self, kind: fn(usize) -> Value, items: Vec<Value>) -> Value {
        self.pickle.containers.push(items);
        kind(self.pickle.containers.len() - 1)
    }

    fn pop(&mut self) -> Result<Value> {
        self.stack.pop().context(DAMAGED)
    }

    fn pop_last(&mut self, count: usize) -> Result<Vec<Value>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).context(DAMAGED)?))
    }

    fn pop_marked(&mut self) -> Result<Vec<Value>> {
        let mark = self.marks.pop().filter(|&mark| mark <= self.stack.len()).context(DAMAGED)?;
        Ok(self.stack.split_off(mark))
    }

    fn extended(&mut self, items: Vec<Value>) -> Result<Value> {
        let target @ (Value::List(id) | Value::Dict(id)) = self.pop()? else { bail!(DAMAGED) };
        self.pickle.containers[id].extend(items);
        Ok(target)
    }

    fn remembered(&mut self, key: usize) -> Result<Value> {
        let value = self.pop()?;
        self.memo.insert(key, value);
        Ok(value)
    }

    fn recalled(&mut self, width: usize) -> Result<Value> {
        let key = self.unsigned(width)?;
        self.memo.get(&key).copied().context(DAMAGED)
    }

    /// False at the end. The comments give the opcodes' names in Python's `pickletools`.
    fn step(&mut self) -> Result<bool> {
        let value = match self.take(1)?[0] {
            b'.' => return Ok(false),                      // STOP
            PROTOCOL => return self.take(1).map(|_| true), // PROTO
            0x95 => return self.take(8).map(|_| true),     // FRAME
            b'(' => {
                self.marks.push(self.stack.len()); // MARK
                return Ok(true);
            }
            b'N' => Value::Other,                             // NONE
            b'G' => self.take(8).map(|_| Value::Other)?,      // BINFLOAT
            0x88 => Value::Integer(1),                        // NEWTRUE
            0x89 => Value::Integer(0),                        // NEWFALSE
            b'K' => Value::Integer(self.unsigned(1)? as i64), // BININT1
            b'M' => Value::Integer(self.unsigned(2)? as i64), // BININT2
            b'J' => signed(self.take(4)?),                    // BININT
            0x8A => signed(self.counted(1)?),                 // LONG1
            0x8B => signed(self.counted(4)?),                 // LONG4
            0x8C | b'C' | b'U' => self.text(1)?,              // SHORT_BINUNICODE and kin
            b'X' | b'B' | b'T' => self.text(4)?,              // BINUNICODE and kin
            0x8D | 0x8E | 0x96 => self.text(8)?,              // BINUNICODE8 and kin
            b'}' => self.container(Value::Dict, Vec::new()),  // EMPTY_DICT
            b']' | b')' | 0x8F => self.container(Value::List, Vec::new()), // EMPTY_LIST and kin
            // TUPLE, FROZENSET; TUPLE1 to TUPLE3
            b't' | 0x91 => self.pop_marked().map(|items| self.container(Value::List, items))?,
            code @ 0x85..=0x87 => {
                let items = self.pop_last((code - 0x84).into())?;
                self.container(Value::List, items)
            }
            // APPEND; SETITEM; APPENDS, SETITEMS, ADDITEMS
            b'a' => self.pop_last(1).and_then(|items| self.extended(items))?,
            b's' => self.pop_last(2).and_then(|items| self.extended(items))?,
            b'e' | b'u' | 0x90 => self.pop_marked().and_then(|items| self.extended(items))?,
            0x94 => self.remembered(self.memo.len())?, // MEMOIZE
            b'q' => self.unsigned(1).and_then(|key| self.remembered(key))?, // BINPUT
            b'r' => self.unsigned(4).and_then(|key| self.remembered(key))?, // LONG_BINPUT
            b'h' => self.recalled(1)?,                 // BINGET
            b'j' => self.recalled(4)?,                 // LONG_BINGET
            // GLOBAL, INST, STACK_GLOBAL, EXT1 to EXT4, PERSID, BINPERSID
            b'c' | b'i' | 0x93 | 0x82..=0x84 | b'P' | b'Q' => bail!(
                "this pickle holds Python objects or code, so it is no PyTorch memory snapshot, \
                 and nothing in it was run; write one with torch.cuda.memory._dump_snapshot"
            ),
            _ => bail!(DAMAGED),
        };
        self.stack.push(value);
        Ok(true)
    }
}

/// Little-endian two's complement.
fn signed(bytes: &[u8]) -> Value {
    let Some(&highest) = bytes.last() else { return Value::Integer(0) };
    let mut wide = [if highest < 0x80 { 0 } else { 0xFF }; 8];
    let Some(low) = wide.get_mut(..bytes.len()) else { return Value::Other };
    low.copy_from_slice(bytes);
    Value::Integer(i64::from_le_bytes(wide))
}
