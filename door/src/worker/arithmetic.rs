//! Keeps SQL arithmetic from being silently wrong.
//!
//! By itself, DataFusion lets integers overflow, truncates `7 / 2` to 3, and computes `price * 1.1`
//! in floating point even if `price` is a decimal. This planner makes an overflow or a division by
//! zero an error, divides as floats, and keeps decimals exact.

use datafusion::arrow::array::{ArrayRef, AsArray, Datum, Float64Array};
use datafusion::arrow::compute::kernels::numeric::{add, div, mul, sub};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RawWindowExpr,
};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::physical_expr_common::datum::apply;
use datafusion::sql::sqlparser::ast::BinaryOperator;

/// Integers are summed in this type, which has room for an overflow of 64 bits. Its precision is
/// one that no file is likely to have, so that such a sum can be told from a sum of real decimals.
const WIDE_INTEGER: DataType = DataType::Decimal128(27, 0);
/// The type that DataFusion gives to a sum of [`WIDE_INTEGER`].
const WIDE_SUM: DataType = DataType::Decimal128(37, 0);
/// A float literal with at most this many digits can be turned back into the decimal that was
/// written.
const MAX_EXACT_DIGITS: usize = 15;

#[derive(Debug)]
pub struct ExactArithmetic;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// Casts an integer argument of `sum` to [`WIDE_INTEGER`], and leaves any other as it is.
    Widen,
    /// Casts a [`WIDE_SUM`] back to a 64-bit integer, which fails if the sum does not fit.
    Narrow,
}

/// An [`Operation`] as a scalar function of DataFusion's.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    operation: Operation,
    signature: Signature,
}

impl ExprPlanner for ExactArithmetic {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let (Ok(left), Ok(right)) = (raw.left.get_type(schema), raw.right.get_type(schema)) else {
            return Ok(PlannerResult::Original(raw));
        };
        let are_integers = left.is_integer() && right.is_integer();
        let operation = match raw.op {
            BinaryOperator::Plus if are_integers => Operation::Add,
            BinaryOperator::Minus if are_integers => Operation::Subtract,
            BinaryOperator::Multiply if are_integers => Operation::Multiply,
            BinaryOperator::Divide if left.is_numeric() && right.is_numeric() => Operation::Divide,
            _ => {
                if left.is_decimal() {
                    float_literal_to_decimal(&mut raw.right);
                } else if right.is_decimal() {
                    float_literal_to_decimal(&mut raw.left);
                }
                return Ok(PlannerResult::Original(raw));
            }
        };
        Ok(PlannerResult::Planned(operation.call(vec![raw.left, raw.right])))
    }

    fn plan_aggregate(&self, raw: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        if raw.func.name() != "sum" || raw.args.len() != 1 {
            return Ok(PlannerResult::Original(raw));
        }
        let RawAggregateExpr { func, args, distinct, filter, order_by, null_treatment } = raw;
        let args = vec![Operation::Widen.call(args)];
        let sum =
            AggregateFunction::new_udf(func, args, distinct, filter, order_by, null_treatment);
        Ok(PlannerResult::Planned(Operation::Narrow.call(vec![Expr::AggregateFunction(sum)])))
    }

    fn plan_window(&self, raw: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        if raw.func_def.name() != "sum" || raw.args.len() != 1 {
            return Ok(PlannerResult::Original(raw));
        }
        let RawWindowExpr {
            func_def,
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct,
        } = raw;
        let args = vec![Operation::Widen.call(args)];
        let params = WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct,
        };
        Ok(PlannerResult::Planned(
            Operation::Narrow.call(vec![WindowFunction { fun: func_def, params }.into()]),
        ))
    }
}

/// Makes a literal such as `1.1` a decimal, so that arithmetic with a decimal column stays exact.
fn float_literal_to_decimal(literal: &mut Expr) {
    let Expr::Literal(value @ ScalarValue::Float64(Some(_)), _) = literal else { return };
    let text = value.to_string();
    let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    if let Ok(digits) = text.replace('.', "").parse()
        && text.len() <= MAX_EXACT_DIGITS
    {
        *value = ScalarValue::Decimal128(Some(digits), text.len() as u8, scale as i8);
    }
}

impl Operation {
    fn call(self, arguments: Vec<Expr>) -> Expr {
        let signature = Signature::any(arguments.len(), Volatility::Immutable);
        ScalarUDF::from(Function { operation: self, signature }).call(arguments)
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        match self.operation {
            Operation::Add => "+",
            Operation::Subtract => "-",
            Operation::Multiply => "*",
            Operation::Divide => "/",
            Operation::Widen => "widen",
            Operation::Narrow => "narrow",
        }
    }

    /// Names the result's column after the expression as it was written, and not after this
    /// function.
    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let names =
            Vec::from_iter(arguments.iter().map(|argument| argument.schema_name().to_string()));
        Ok(match &names[..] {
            [left, right] => format!("({left} {} {right})", self.name()),
            _ => names.concat(),
        })
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, argument_types: &[DataType]) -> Result<DataType> {
        Ok(match (self.operation, argument_types) {
            (Operation::Widen, [data_type]) if data_type.is_integer() || data_type.is_null() => {
                WIDE_INTEGER
            }
            (Operation::Widen, [data_type]) => data_type.clone(),
            (Operation::Narrow, [data_type]) if *data_type != WIDE_SUM => data_type.clone(),
            (Operation::Divide, _) => DataType::Float64,
            _ => DataType::Int64,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let argument = |position: usize| call.args[position].cast_to(call.return_type(), None);
        let checked = match self.operation {
            Operation::Widen | Operation::Narrow => return argument(0),
            Operation::Add => add,
            Operation::Subtract => sub,
            Operation::Multiply => mul,
            Operation::Divide => divide,
        };
        apply(&argument(0)?, &argument(1)?, checked)
    }
}

/// Divides floats, and fails on a divisor of zero. The quotient would be infinity, which an answer
/// shows as null and which a filter would still compare as a number.
fn divide(left: &dyn Datum, right: &dyn Datum) -> std::result::Result<ArrayRef, ArrowError> {
    let quotients = div(left, right)?;
    let (divisors, is_scalar) = right.get();
    let divisors: &Float64Array = divisors.as_primitive::<Float64Type>();
    let is_by_zero =
        |row| quotients.is_valid(row) && divisors.value(if is_scalar { 0 } else { row }) == 0.0;
    if (0..quotients.len()).any(is_by_zero) { Err(ArrowError::DivideByZero) } else { Ok(quotients) }
}
