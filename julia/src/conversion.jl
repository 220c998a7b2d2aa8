# Turns any array into one that the library reads: strided, and of a type that it has.

const Floats = Union{Float16,Core.BFloat16,Float32,Float64}

"Base has no trait for it. An array that lies elsewhere or nowhere, such as a range, refuses one of the two questions."
function is_strided(x::AbstractArray)::Bool
    x isa DenseArray && return true
    try
        strides(x), pointer(x)
        return true
    catch problem
        problem isa InterruptException && rethrow()
        return false
    end
end

"The type that the work on `x` is done in."
function float_type(x::AbstractArray)::Type
    T = eltype(x)
    T <: Floats && return T
    T <: Real || all(value -> value isa Real, x) || throw(ArgumentError("an array holds $T; it must hold real numbers"))
    return Float64
end

"A new strided array, on the device of `x`."
function blank(x::AbstractArray, T::Type, shape::Tuple)::AbstractArray
    made = similar(x, T, shape)
    return is_strided(made) ? made : Array{T}(undef, size(made))
end

result(x::AbstractArray, shape::Tuple = axes(x)) = blank(x, float_type(x), shape)

"`x` itself if it is strided and holds `T`, or else a copy that does."
converted(T::Type, x::AbstractArray) = eltype(x) == T && is_strided(x) ? x : copyto!(blank(x, T, axes(x)), x)
converted(::Type, ::Nothing) = nothing

"An option's array, which keeps its type if the library has that."
readable(::Type{Float64}, x::AbstractArray) = converted(float_type(x), x)
readable(::Type{Int64}, x::AbstractArray) = converted(eltype(x) == Int32 ? Int32 : Int64, x)
readable(T::Type, x) = converted(T, x)

"Calls `fill(array)` with `out`, or with a stand-in that is then copied to it, if the library cannot write `T` there."
function written(fill::Function, out::AbstractArray, T::Type)::AbstractArray
    eltype(out) <: Integer && throw(ArgumentError("the output holds $(eltype(out)); it must hold floats"))
    out isa AbstractRange && throw(ArgumentError("the output is a range; it must be an array that can be written"))
    stand_in = eltype(out) == T && is_strided(out) ? out : blank(out, T, axes(out))
    fill(stand_in)
    return stand_in === out ? out : copyto!(out, stand_in)
end
