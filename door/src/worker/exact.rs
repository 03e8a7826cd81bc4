//! Keeps arithmetic exact. DataFusion lets whole numbers wrap round without a word, and takes
//! `price * 1.1` for floats.

use datafusion::arrow::compute::kernels::numeric::{add, mul, sub};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RawWindowExpr,
};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, cast,
};
use datafusion::physical_expr_common::datum::apply;
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::engine::Result;

/// It holds any whole number of 64 bits, and `sum` adds ten digits to it.
const WIDE: DataType = DataType::Decimal128(20, 0);
/// That a float keeps as they were written.
const MOST_DIGITS: usize = 15;

#[derive(Debug)]
pub struct Exact;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    /// `None` gives what `sum` is to add up.
    operator: Option<BinaryOperator>,
    signature: Signature,
}

impl ExprPlanner for Exact {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Divide, Minus, Multiply, Plus};
        let is_decimal = |own: &Expr| own.get_type(schema).is_ok_and(|kind| kind.is_decimal());
        match (is_decimal(&raw.left), is_decimal(&raw.right)) {
            // A quotient of decimals would be cut after four places.
            (true, _) if raw.op == Divide => raw.left = cast(raw.left, DataType::Float64),
            (_, true) if raw.op == Divide => raw.right = cast(raw.right, DataType::Float64),
            (true, _) => to_decimal(&mut raw.right),
            (_, true) => to_decimal(&mut raw.left),
            _ => {}
        }
        let is_whole = |own: &Expr| own.get_type(schema).is_ok_and(|kind| kind.is_integer());
        Ok(
            match matches!(raw.op, Plus | Minus | Multiply)
                && is_whole(&raw.left)
                && is_whole(&raw.right)
            {
                true => PlannerResult::Planned(call(Some(raw.op), vec![raw.left, raw.right])),
                false => PlannerResult::Original(raw),
            },
        )
    }

    fn plan_aggregate(&self, mut raw: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        widen(raw.func.name(), &mut raw.args);
        Ok(PlannerResult::Original(raw))
    }

    fn plan_window(&self, mut raw: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        widen(raw.func_def.name(), &mut raw.args);
        Ok(PlannerResult::Original(raw))
    }
}

fn to_decimal(literal: &mut Expr) {
    let Expr::Literal(value @ ScalarValue::Float64(Some(_)), _) = literal else { return };
    let text = value.to_string();
    let places = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    if let Ok(digits) = text.replace('.', "").parse()
        && text.len() <= MOST_DIGITS
    {
        *value = ScalarValue::Decimal128(Some(digits), text.len() as u8, places as i8);
    }
}

fn widen(function: &str, arguments: &mut [Expr]) {
    if let ("sum", [only]) = (function, arguments) {
        *only = call(None, vec![only.clone()]);
    }
}

fn call(operator: Option<BinaryOperator>, arguments: Vec<Expr>) -> Expr {
    let signature = Signature::any(arguments.len(), Volatility::Immutable);
    ScalarUDF::from(Function { operator, signature }).call(arguments)
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        match self.operator {
            None => "widen",
            Some(BinaryOperator::Plus) => "add",
            Some(BinaryOperator::Minus) => "subtract",
            Some(_) => "multiply",
        }
    }

    /// As it was written, for the name of its column.
    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let names = Vec::from_iter(arguments.iter().map(|own| own.schema_name().to_string()));
        Ok(match &self.operator {
            Some(operator) => format!("({})", names.join(&format!(" {operator} "))),
            None => names.concat(),
        })
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, kinds: &[DataType]) -> Result<DataType> {
        Ok(match (&self.operator, kinds) {
            (None, [kind]) if kind.is_integer() || kind.is_null() => WIDE,
            (None, [kind]) => kind.clone(),
            _ => DataType::Int64,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let argument = |position: usize| call.args[position].cast_to(call.return_type(), None);
        let checked = match self.operator {
            None => return argument(0),
            Some(BinaryOperator::Plus) => add,
            Some(BinaryOperator::Minus) => sub,
            Some(_) => mul,
        };
        apply(&argument(0)?, &argument(1)?, checked)
    }
}
