# Turns integers and ranges into the arrays of floats that the library reads.

"Whether `x` is a range, or one that is reshaped, transposed or viewed. It then has no elements in memory."
is_range(x::AbstractArray)::Bool = x isa AbstractRange || (parent(x) !== x && is_range(parent(x)))

needs_conversion(x::AbstractArray)::Bool = eltype(x) <: Integer || is_range(x)

converted(T::Type, x::AbstractArray) = similar(x, T, size(x)) .= x

"As `call` on `(out, inputs...)`. The last input, which is x or y, decides the type that the work is done in."
function call_converted(body::Function, out::AbstractArray, inputs::Tuple, dims, stream)::Nothing
    is_range(out) && throw(ArgumentError("the output is a range; it must be an array that can be written"))
    foreach(dtype ∘ eltype, (out, filter(!needs_conversion, inputs)...))  # refuses other types before any is converted
    T = float(eltype(last(inputs)))
    if needs_conversion(last(inputs))
        # Only the result is rounded to out's type, in which logits such as 2049 and 2048 may be one number.
        unrounded = eltype(out) == T ? out : similar(out, T, size(out))
        call(body, (unrounded, map(x -> converted(T, x), inputs)...), dims, stream)
        unrounded === out || (out .= unrounded)
    else
        call(body, (out, map(x -> needs_conversion(x) ? converted(T, x) : x, inputs)...), dims, stream)
    end
    return
end
