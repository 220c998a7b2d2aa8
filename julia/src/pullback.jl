# The gradients of `differentiable`, which the extension hands to ChainRules.

"`terms` summed to the shape of an option that broadcasts against them."
function summed_like(option, terms::AbstractArray)
    option isa Real && return sum(terms)
    return reshape(sum(terms; dims = [dim for dim in 1:ndims(terms) if size(option, dim) == 1]), size(option))
end

"A scale multiplies only finite values."
finite(value) = isfinite(value) ? value : zero(value)

"""
The gradients of x, `scale`, `bias`, `bias_scale` and `sink`, or nothing for one that is not given. Those of the two
scales take further passes, so they come as functions.
"""
function pullback(operation::Val, dy, y, x::AbstractArray, options::Options)::Tuple
    (; scale, softcap, bias, bias_scale, sink) = options
    reduces, T = operation isa Val{:logsumexp}, float_type(x)
    dy = dy isa Real ? fill!(result(x, ()), dy) : dy
    dbias = isnothing(bias) ? nothing : result(bias)
    dsink = isnothing(sink) ? nothing : sink isa Real ? blank(x, Float64, ()) : result(sink)
    filled = sink isa Real ? changed(options; sink = fill!(blank(x, Float64, ()), sink)) : options
    dx = backward!(operation, result(x), dy, reduces ? x : y, reduces ? nothing : x, filled; dbias, dsink)

    wide = T == Float64 ? T : Float32
    dz() = reduces ? forward!(Val(:softmax), blank(x, wide, axes(x)), x, options) .* dy :
           wide.(backward!(operation, result(x), dy, y, nothing, changed(options; scale = nothing, softcap = nothing)))
    slope() = isnothing(softcap) ? 1 : 1 .- tanh.(finite.(x) .* scale ./ softcap) .^ 2
    return (dx,
            isnothing(scale) ? nothing : () -> summed_like(scale, dz() .* slope() .* finite.(x)),
            dbias,
            isnothing(bias_scale) ? nothing : () -> summed_like(bias_scale, dz() .* finite.(bias)),
            sink isa Real ? only(Array(dsink)) : dsink)
end
