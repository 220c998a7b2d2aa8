"Softmax at the speed of a memory copy, for strided arrays on the CPU and on CUDA."
module Softly

export softmax, softmax!, logsoftmax, logsoftmax!, logsumexp, logsumexp!
export ∇softmax, ∇softmax!, ∇logsoftmax, ∇logsoftmax!, ∇logsumexp, ∇logsumexp!
export SoftlyError

include("c_interface.jl")
include("conversion.jl")

for (name, symbol, default) in
    ((:softmax, "softly_softmax", 1), (:logsoftmax, "softly_log_softmax", 1), (:logsumexp, "softly_logsumexp", :))
    into, gradient, gradient_into = Symbol(name, :!), Symbol(:∇, name), Symbol(:∇, name, :!)
    saved = name == :logsumexp ? :x : :y
    @eval begin
        @doc "    $($(string(into)))(out, x; dims = $($(repr(default))), stream)\n\nWrites `$($(string(name)))(x)` to `out`."
        function $into(out::AbstractArray, x::AbstractArray; dims = $default, stream = nothing)
            call_converted(out, (x,), dims, stream) do array, options, target
                ccall(($symbol, library()), Cint, (Ptr{CArray}, Ptr{CArray}, Ref{COptions}, Ref{CTarget}),
                      array(2), array(1), options, target)
            end
            return out
        end

        function $gradient_into(dx::AbstractArray, dy::AbstractArray, $saved::AbstractArray;
                                dims = $default, stream = nothing)
            call_converted(dx, (dy, $saved), dims, stream) do array, options, target
                x, y = $(saved == :x) ? (array(3), C_NULL) : (C_NULL, array(3))
                ccall(($(symbol * "_gradient"), library()), Cint, (Ref{CGradient}, Ref{COptions}, Ref{CTarget}),
                      CGradient(sizeof(CGradient), x, y, array(2), array(1)), options, target)
            end
            return dx
        end

        @doc "    $($(string(gradient)))(dy, $($(string(saved))); dims, stream)\n\nThe gradient of x, from that of the result y."
        $gradient(dy, $saved::AbstractArray; options...) = $gradient_into(result($saved), dy, $saved; options...)
    end
end

result(x::AbstractArray, shape::Dims = size(x)) = similar(x, float(eltype(x)), shape)

"    softmax(x; dims = 1, stream)\n\n`exp.(x) ./ sum(exp.(x); dims)`. A device array needs its `stream`."
softmax(x::AbstractArray; options...) = softmax!(result(x), x; options...)
softmax!(x::AbstractArray; options...) = softmax!(x, x; options...)

"    logsoftmax(x; dims = 1, stream)\n\n`x .- log.(sum(exp.(x); dims))`."
logsoftmax(x::AbstractArray; options...) = logsoftmax!(result(x), x; options...)
logsoftmax!(x::AbstractArray; options...) = logsoftmax!(x, x; options...)

"    logsumexp(x; dims = :, stream)\n\n`log.(sum(exp.(x); dims))`, which for `dims = :` is a number."
function logsumexp(x::AbstractArray; dims = :, options...)
    axes = row_axes(dims, ndims(x))
    out = logsumexp!(result(x, ntuple(dim -> dim - 1 in axes ? 1 : size(x, dim), ndims(x))), x; dims, options...)
    return dims isa Colon ? only(Array(out)) : out
end

∇logsumexp!(dx::AbstractArray, dy::Real, x::AbstractArray; options...) =
    ∇logsumexp!(dx, fill!(result(x, ()), dy), x; options...)

end
