//! Rewrites a Parquet file's footer, so that the engine is shown a file that never had the hidden
//! columns: it gets neither their names, nor their statistics, nor where their bytes lie.

use std::sync::Arc;

use datafusion::parquet::basic::{ConvertedType, LogicalType};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::rules::Hidden;

pub struct Footer {
    pub metadata: Arc<ParquetMetaData>,
    pub notes: Vec<String>,
}

struct Pruner<'a> {
    hidden: &'a Hidden,
    path: Vec<&'a str>,
    /// For each leaf so far.
    is_kept: Vec<bool>,
    notes: Vec<String>,
}

/// Where a field stands in Parquet's three levels for a list, of which only the first has a name
/// that a person chose.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Named,
    Repeated,
    Element,
}

pub fn without_hidden(whole: &ParquetMetaData, hidden: &Hidden) -> Result<Footer> {
    let file = whole.file_metadata();
    let mut pruner = Pruner { hidden, path: Vec::new(), is_kept: Vec::new(), notes: Vec::new() };
    let fields = pruner.fields(file.schema(), Level::Named, false);
    let root = Type::GroupType { basic_info: file.schema().get_basic_info().clone(), fields };
    let schema = Arc::new(SchemaDescriptor::new(root.into()));
    let groups = whole.row_groups().iter().map(|group| {
        let columns = pruner.kept(group.columns());
        let size = columns.iter().map(|own| own.uncompressed_size()).fold(0, i64::saturating_add);
        let builder = RowGroupMetaData::builder(schema.clone()).set_num_rows(group.num_rows());
        builder.set_total_byte_size(size).set_column_metadata(columns).build()
    });
    let groups = groups.collect::<Result<_>>()?;
    let orders = file.column_orders().map(|all| pruner.kept(all));
    let writer = file.created_by().map(Into::into);
    // Its key-value part goes too: Arrow and pandas repeat the columns there.
    let file = FileMetaData::new(file.version(), file.num_rows(), writer, None, schema, orders);
    Ok(Footer { metadata: ParquetMetaData::new(file, groups).into(), notes: pruner.notes })
}

impl<'a> Pruner<'a> {
    fn fields(&mut self, group: &'a Type, level: Level, is_gone: bool) -> Vec<TypePtr> {
        group.get_fields().iter().filter_map(|own| self.field(own, level, is_gone)).collect()
    }

    fn field(&mut self, field: &'a TypePtr, level: Level, was_gone: bool) -> Option<TypePtr> {
        let (depth, info) = (self.path.len(), field.get_basic_info());
        let is_unnamed = level == Level::Repeated
            || level == Level::Element
                && ["element", "item", "array_element"].contains(&field.name());
        self.path.extend((!is_unnamed).then(|| field.name()));
        let mut is_gone = was_gone || self.hidden.covers(&self.path);
        let is = |logical, converted: &[_]| {
            info.logical_type_ref() == Some(&logical) || converted.contains(&info.converted_type())
        };
        let is_map = is(LogicalType::Map, &[ConvertedType::MAP, ConvertedType::MAP_KEY_VALUE]);
        let is_variant = field.is_group() && {
            let is_bytes = |own: &TypePtr| {
                own.is_primitive() && own.get_basic_info().converted_type() == ConvertedType::NONE
            };
            let has =
                |name| field.get_fields().iter().any(|own| own.name() == name && is_bytes(own));
            has("metadata")
                && (has("value")
                    || field.get_fields().iter().any(|own| own.name() == "typed_value"))
        };
        let is_document = is(LogicalType::Json, &[ConvertedType::JSON])
            || is(LogicalType::Bson, &[ConvertedType::BSON]);
        if (is_map || is_variant || is_document) && !is_gone && !self.hidden.is_empty() {
            // A key in one could be a hidden name.
            let words = "is left out, as no map, variant or JSON type is read with hide_columns";
            self.notes.push(format!("{:?} {words}", self.path.join(".")));
            is_gone = true;
        }
        if !is_gone && info.converted_type() == ConvertedType::INTERVAL {
            self.notes.push(format!("{:?} is read without its months", self.path.join(".")));
        }
        let kept = if field.is_primitive() {
            self.is_kept.push(!is_gone);
            (!is_gone).then(|| field.clone())
        } else {
            let below = match level {
                _ if is(LogicalType::List, &[ConvertedType::LIST]) => Level::Repeated,
                Level::Repeated => Level::Element,
                _ => Level::Named,
            };
            let fields = self.fields(field, below, is_gone);
            let group = |fields| Arc::new(Type::GroupType { basic_info: info.clone(), fields });
            Some(fields).filter(|all| !all.is_empty()).map(group)
        };
        self.path.truncate(depth);
        kept
    }

    fn kept<T: Clone>(&self, by_leaf: &[T]) -> Vec<T> {
        let pairs = by_leaf.iter().zip(&self.is_kept);
        pairs.filter(|(_, is_kept)| **is_kept).map(|(own, _)| own.clone()).collect()
    }
}
