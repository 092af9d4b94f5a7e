package main

import (
	"encoding/json"
	"net/http"

	"github.com/breakwater/breakwater/adapters/httpguard"
)

func httpRouter(s *shop) http.Handler {
	h, mux := httpHandlers{s}, http.NewServeMux()

	listing := httpguard.Middleware(s.listing)
	mux.Handle("GET /products", listing(http.HandlerFunc(h.list)))
	mux.Handle("POST /products", listing(http.HandlerFunc(h.create)))

	product := httpguard.Middleware(s.product)
	mux.Handle("GET /products/{id}", product(http.HandlerFunc(h.show)))
	mux.Handle("PUT /products/{id}", product(http.HandlerFunc(h.update)))
	mux.Handle("DELETE /products/{id}", product(http.HandlerFunc(h.delete)))

	stock := httpguard.Middleware(s.stock)
	mux.Handle("GET /products/{id}/stock", stock(http.HandlerFunc(h.showStock)))

	// Authentication goes first, because a hit skips everything after the pipeline.
	orders := httpguard.Middleware(s.orders)
	mux.Handle("GET /me/orders", h.requireUser(orders(http.HandlerFunc(h.listOrders))))
	mux.Handle("POST /me/orders", h.requireUser(orders(http.HandlerFunc(h.placeOrder))))

	cart := httpguard.Middleware(s.cart)
	mux.Handle("GET /me/cart", h.requireUser(cart(http.HandlerFunc(h.showCart))))
	mux.Handle("POST /me/cart", h.requireUser(cart(http.HandlerFunc(h.changeCart))))
	return mux
}

type httpHandlers struct{ *shop }

func (h httpHandlers) list(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	page, err := h.db.products(r.Context(), number(query.Get("after")), number(query.Get("limit")))
	w.Header().Set("Cache-Tag", page.tags())
	h.reply(w, http.StatusOK, page, err)
}

func (h httpHandlers) create(w http.ResponseWriter, r *http.Request) {
	var in productInput
	if !h.bind(w, r, &in) {
		return
	}
	p, err := h.createProduct(r.Context(), in)
	if err == nil {
		w.Header().Set("Location", p.url())
	}
	h.reply(w, http.StatusCreated, p, err)
}

func (h httpHandlers) show(w http.ResponseWriter, r *http.Request) {
	p, err := h.db.product(r.Context(), number(r.PathValue("id")))
	h.reply(w, http.StatusOK, p, err)
}

func (h httpHandlers) update(w http.ResponseWriter, r *http.Request) {
	var in productInput
	if !h.bind(w, r, &in) {
		return
	}
	p, err := h.db.updateProduct(r.Context(), number(r.PathValue("id")), in)
	h.reply(w, http.StatusOK, p, err)
}

func (h httpHandlers) delete(w http.ResponseWriter, r *http.Request) {
	if err := h.deleteProduct(r.Context(), number(r.PathValue("id"))); err != nil {
		h.fail(w, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (h httpHandlers) showStock(w http.ResponseWriter, r *http.Request) {
	stock, err := h.db.stock(r.Context(), number(r.PathValue("id")))
	h.reply(w, http.StatusOK, stock, err)
}

func (h httpHandlers) listOrders(w http.ResponseWriter, r *http.Request) {
	orders, err := h.db.orders(r.Context(), userOf(r))
	w.Header().Set("Cache-Control", "private")
	h.reply(w, http.StatusOK, orders, err)
}

func (h httpHandlers) placeOrder(w http.ResponseWriter, r *http.Request) {
	var in orderInput
	if !h.bind(w, r, &in) {
		return
	}
	order, err := h.db.placeOrder(r.Context(), userOf(r), in)
	h.reply(w, http.StatusCreated, order, err)
}

func (h httpHandlers) showCart(w http.ResponseWriter, r *http.Request) {
	cart, err := h.cartOf(r.Context(), userOf(r))
	w.Header().Set("Cache-Control", "private")
	h.reply(w, http.StatusOK, cart, err)
}

func (h httpHandlers) changeCart(w http.ResponseWriter, r *http.Request) {
	var in cartLine
	if !h.bind(w, r, &in) {
		return
	}
	cart, err := h.putInCart(r.Context(), userOf(r), in)
	h.reply(w, http.StatusOK, cart, err)
}

func (h httpHandlers) requireUser(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r, err := h.authenticate(w, r)
		if err != nil {
			h.fail(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (h httpHandlers) bind(w http.ResponseWriter, r *http.Request, in any) bool {
	err := json.NewDecoder(r.Body).Decode(in)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
	return err == nil
}

func (h httpHandlers) reply(w http.ResponseWriter, status int, body any, err error) {
	if err != nil {
		h.fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}

func (h httpHandlers) fail(w http.ResponseWriter, err error) {
	status, message := explain(err)
	h.reply(w, status, map[string]string{"message": message}, nil)
}
