//! Masks the secrets in a record's texts, such as a test's name, and leaves its fields' and variants'
//! names alone. JSON no longer tells the two apart, so this is done while it is serialized.

use serde::ser::{self, Serialize, Serializer};

use crate::secrets::Secrets;

/// Wraps a value, and in turn each serializer and each part of the value.
pub struct Masked<'a, T>(pub T, pub &'a Secrets);

impl<T: Serialize + ?Sized> Serialize for Masked<'_, &T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Masked(serializer, self.1))
    }
}

macro_rules! unchanged {
    ($($method:ident($($name:ident: $kind:ty),*);)*) => {$(
        fn $method(self, $($name: $kind),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($name),*)
        }
    )*};
}

macro_rules! wrappers {
    ($($method:ident($($name:ident: $kind:ty),*);)*) => {$(
        fn $method<T: Serialize + ?Sized>(self, $($name: $kind,)* value: &T) -> Result<S::Ok, S::Error> {
            self.0.$method($($name,)* &Masked(value, self.1))
        }
    )*};
}

macro_rules! collections {
    ($($method:ident($($name:ident: $kind:ty),*) -> $parts:ident;)*) => {$(
        type $parts = Masked<'a, S::$parts>;

        fn $method(self, $($name: $kind),*) -> Result<Self::$parts, S::Error> {
            Ok(Masked(self.0.$method($($name),*)?, self.1))
        }
    )*};
}

type Name = &'static str;

impl<'a, S: Serializer> Serializer for Masked<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn serialize_str(self, text: &str) -> Result<S::Ok, S::Error> {
        self.0.serialize_str(&self.1.mask_text(text))
    }

    unchanged! {
        serialize_bool(value: bool); serialize_char(value: char); serialize_bytes(value: &[u8]);
        serialize_i8(value: i8); serialize_i16(value: i16); serialize_i32(value: i32); serialize_i64(value: i64);
        serialize_u8(value: u8); serialize_u16(value: u16); serialize_u32(value: u32); serialize_u64(value: u64);
        serialize_f32(value: f32); serialize_f64(value: f64);
        serialize_none(); serialize_unit(); serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }

    wrappers! {
        serialize_some();
        serialize_newtype_struct(name: Name);
        serialize_newtype_variant(name: Name, index: u32, variant: Name);
    }

    collections! {
        serialize_seq(length: Option<usize>) -> SerializeSeq;
        serialize_map(length: Option<usize>) -> SerializeMap;
        serialize_tuple(length: usize) -> SerializeTuple;
        serialize_struct(name: Name, length: usize) -> SerializeStruct;
        serialize_tuple_struct(name: Name, length: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: Name, index: u32, variant: Name, length: usize) -> SerializeTupleVariant;
        serialize_struct_variant(name: Name, index: u32, variant: Name, length: usize) -> SerializeStructVariant;
    }
}

macro_rules! parts {
    ($($collection:ident { $($method:ident($($key:ident)?))* })*) => {$(
        impl<S: ser::$collection> ser::$collection for Masked<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? part: &T) -> Result<(), S::Error> {
                self.0.$method($($key,)? &Masked(part, self.1))
            })*

            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

parts! {
    SerializeSeq { serialize_element() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeTuple { serialize_element() }
    SerializeStruct { serialize_field(key) }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeStructVariant { serialize_field(key) }
}
