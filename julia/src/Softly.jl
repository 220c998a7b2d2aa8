"Softmax at the speed of a memory copy, for any array on the CPU and for strided ones on CUDA."
module Softly

export softmax, softmax!, logsoftmax, logsoftmax!, logsumexp, logsumexp!
export ∇softmax, ∇softmax!, ∇logsoftmax, ∇logsoftmax!, ∇logsumexp, ∇logsumexp!
export SoftlyError

include("options.jl")
include("c_interface.jl")
include("conversion.jl")
include("operations.jl")
include("pullback.jl")

for (name, default) in ((:softmax, 1), (:logsoftmax, 1), (:logsumexp, :))
    into, gradient, gradient_into = Symbol(name, :!), Symbol(:∇, name), Symbol(:∇, name, :!)
    operation, saved = Val(name), name == :logsumexp ? :x : :y
    @eval begin
        @doc "    $($(string(into)))(out, x; dims = $($(repr(default))), stream, options...)\n\nWrites `$($(string(name)))(x)` to `out`."
        $into(out::AbstractArray, x::AbstractArray; dims = $default, options...) =
            forward!($operation, out, x, Options(; dims, options...))

        $gradient_into(dx::AbstractArray, dy::AbstractArray, saved::AbstractArray; dims = $default, x = nothing, options...) =
            backward!($operation, dx, dy, saved, x, Options(; dims, options...))

        @doc "    $($(string(gradient)))(dy, $($(string(saved))); dims, stream, options...)\n\nThe gradient of x, from that of the result y."
        $gradient(dy, saved::AbstractArray; options...) = $gradient_into(result(saved), dy, saved; options...)
    end
end

"    softmax(x; dims = 1, stream, options...)\n\n`exp.(x) ./ sum(exp.(x); dims)`. A device array needs its `stream`."
softmax(x::AbstractArray; dims = 1, options...) = apply(Val(:softmax), x; dims, options...)
softmax!(x::AbstractArray; options...) = softmax!(x, x; options...)

"    logsoftmax(x; dims = 1, stream, options...)\n\n`x .- log.(sum(exp.(x); dims))`."
logsoftmax(x::AbstractArray; dims = 1, options...) = apply(Val(:logsoftmax), x; dims, options...)
logsoftmax!(x::AbstractArray; options...) = logsoftmax!(x, x; options...)

"    logsumexp(x; dims = :, stream, options...)\n\n`log.(sum(exp.(x); dims))`, which for `dims = :` is a number."
logsumexp(x::AbstractArray; dims = :, options...) = apply(Val(:logsumexp), x; dims, options...)

∇logsumexp!(dx::AbstractArray, dy::Real, x::AbstractArray; options...) =
    ∇logsumexp!(dx, fill!(result(x, ()), dy), x; options...)

end
