# The three operations and their gradients, on any arrays.

for (name, symbol) in ((:softmax, "softly_softmax"), (:logsoftmax, "softly_log_softmax"), (:logsumexp, "softly_logsumexp"))
    @eval begin
        c_forward(::Val{$(QuoteNode(name))}, options, target, x, out) =
            ccall(($symbol, library()), Cint, (Ptr{CArray}, Ptr{CArray}, Ref{COptions}, Ref{CTarget}), x, out, options, target)
        c_backward(::Val{$(QuoteNode(name))}, options, target, arrays...) =
            ccall(($(symbol * "_gradient"), library()), Cint, (Ref{CGradient}, Ref{COptions}, Ref{CTarget}),
                  CGradient(sizeof(CGradient), arrays...), options, target)
    end
end

"Only the result is rounded to out's type, in which logits such as 2049 and 2048 may be one number."
function forward!(operation::Val, out::AbstractArray, x::AbstractArray, options::Options)::AbstractArray
    T = float_type(x)
    return written(out, T == Float64 || eltype(out) == T ? T : Float32) do out
        call((arguments...) -> c_forward(operation, arguments...), options, ndims(x), converted(T, x), out)
    end
end

"`saved` is the result, or for logsumexp x. A softcap needs `x` beside a result, and so does `dsink`."
function backward!(operation::Val, dx::AbstractArray, dy::AbstractArray, saved::AbstractArray, x, options::Options;
                   dbias = nothing, dsink = nothing)::AbstractArray
    reduces = operation isa Val{:logsumexp}
    reduces && !isnothing(x) && throw(ArgumentError("x is given twice; ∇logsumexp takes it as its last argument"))
    T = float_type(saved)
    # A 16-bit x may have had a Float32 result.
    X = T == Float32 && !reduces && eltype(dx) <: Floats && sizeof(eltype(dx)) == 2 ? eltype(dx) : T
    x, y = reduces ? (converted(T, saved), nothing) : (converted(X, x), converted(T, saved))
    dy = converted(reduces && float_type(dy) == eltype(dy) ? eltype(dy) : T, converted(float_type(dy), dy))
    return written(dx, X) do dx
        call((arguments...) -> c_backward(operation, arguments...), options, ndims(saved), x, y, dy, dx, dbias, dsink)
    end
end

"A keyword gets no derivative from ChainRules, so the options that have one go on as arguments."
apply(operation::Val, x::AbstractArray; scale = nothing, bias = nothing, bias_scale = nothing, sink = nothing, others...) =
    differentiable(operation, x, scale, bias, bias_scale, sink; others...)

function differentiable(operation::Val, x::AbstractArray, scale, bias, bias_scale, sink; others...)
    options = Options(; scale, bias, bias_scale, sink, others...)
    operation isa Val{:logsumexp} || return forward!(operation, result(x), x, options)
    dims = row_dims(options.dims, ndims(x))
    out = forward!(operation, result(x, ntuple(dim -> dim in dims ? 1 : size(x, dim), ndims(x))), x, options)
    return options.dims isa Colon ? only(Array(out)) : out
end
